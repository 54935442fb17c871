defaults: [/tasks/neorl_hopper_high, _self_, size: paper, recipe: paper]

encoder: {lr: 3e-6}
temperature: {lr: 0.0}
