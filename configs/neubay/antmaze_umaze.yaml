defaults: [base/antmaze, _self_, size: paper, recipe: paper]

data: {name: antmaze-umaze-v2}
encoder: {lr: 3e-6}
