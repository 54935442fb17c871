defaults: [/tasks/neorl_hopper_medium, _self_, size: paper, recipe: paper]

encoder: {lr: 3e-6}
temperature: {lr: 0.0}
