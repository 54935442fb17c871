defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: hopper-random-v2}
encoder: {lr: 1e-5}
temperature: {lr: 0.0}
