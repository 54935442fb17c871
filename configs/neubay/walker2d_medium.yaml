defaults: [/tasks/walker2d_medium, _self_, size: paper, recipe: paper]

encoder: {lr: 3e-6}
