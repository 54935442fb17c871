defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: Hopper-v3-medium}
encoder: {lr: 3e-6}
temperature: {lr: 0.0}
