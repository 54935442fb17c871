defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: hopper-medium-v2}
encoder: {lr: 1e-6}
real_weight: 0.8
temperature: {lr: 0.0}
