defaults: [base/adroit, _self_, size: paper, recipe: paper]

data: {name: hammer-human-v1}
