defaults: [/tasks/walker2d_random, _self_, size: paper, recipe: paper]

encoder: {lr: 3e-5}
