defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: Hopper-v3-low}
encoder: {lr: 3e-6}
real_weight: 0.8
temperature: {lr: 0.0}
