defaults: [/tasks/neorl_halfcheetah_high, _self_, size: paper, recipe: paper]

encoder: {lr: 3e-5}
