defaults: [/tasks/neorl_walker2d_low, _self_, size: paper, recipe: paper]

encoder: {lr: 3e-7}
