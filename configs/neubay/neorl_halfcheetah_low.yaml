defaults: [/tasks/neorl_halfcheetah_low, _self_, size: paper, recipe: paper]

real_weight: 0.8
