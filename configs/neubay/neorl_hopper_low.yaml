defaults: [/tasks/neorl_hopper_low, _self_, size: paper, recipe: paper]

encoder: {lr: 3e-6}
real_weight: 0.8
temperature: {lr: 0.0}
