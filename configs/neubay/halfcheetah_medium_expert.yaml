defaults: [/tasks/halfcheetah_medium_expert, _self_, size: paper, recipe: paper]

encoder: {lr: 3e-5}
real_weight: 0.8
world: {max_epochs: 600}
