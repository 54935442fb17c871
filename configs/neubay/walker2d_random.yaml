defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: walker2d-random-v2}
encoder: {lr: 3e-5}
