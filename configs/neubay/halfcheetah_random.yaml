defaults: [/tasks/halfcheetah_random, _self_, size: paper, recipe: paper]

encoder: {lr: 3e-5}
real_weight: 0.8
