defaults: [base/antmaze, _self_, size: paper, recipe: paper]

data: {name: antmaze-medium-diverse-v2}
encoder: {lr: 1e-6}
