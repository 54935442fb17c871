defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: Walker2d-v3-low}
encoder: {lr: 3e-7}
