defaults: [/tasks/hopper_medium_expert, _self_, size: paper, recipe: paper]

encoder: {lr: 3e-6}
temperature: {lr: 0.0}
world: {max_epochs: 600}
