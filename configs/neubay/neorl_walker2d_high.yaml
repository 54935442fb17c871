defaults: [/tasks/neorl_walker2d_high, _self_, size: paper, recipe: paper]

encoder: {lr: 3e-7}
real_weight: 0.8
