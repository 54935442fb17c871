defaults: [/tasks/halfcheetah_medium, _self_, size: paper, recipe: paper]

encoder: {lr: 3e-5}
real_weight: 0.8
