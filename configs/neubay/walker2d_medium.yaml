defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: walker2d-medium-v2}
encoder: {lr: 3e-6}
