defaults: [/tasks/neorl_halfcheetah_medium, _self_, size: paper, recipe: paper]

encoder: {lr: 3e-5}
