defaults: [/tasks/hopper_medium, _self_, size: paper, recipe: paper]

encoder: {lr: 1e-6}
real_weight: 0.8
temperature: {lr: 0.0}
