defaults: [/tasks/walker2d_medium_expert, _self_, size: paper, recipe: paper]

encoder: {lr: 1e-6}
real_weight: 0.8
world: {max_epochs: 600}
