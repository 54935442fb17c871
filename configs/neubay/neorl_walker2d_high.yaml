defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: Walker2d-v3-high}
encoder: {lr: 3e-7}
real_weight: 0.8
