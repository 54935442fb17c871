defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: halfcheetah-random-v2}
encoder: {lr: 3e-5}
real_weight: 0.8
