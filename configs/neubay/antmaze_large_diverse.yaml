defaults: [base/antmaze, _self_, size: paper, recipe: paper]

data: {name: antmaze-large-diverse-v2}
