defaults: [base/adroit, _self_, size: paper, recipe: paper]

data: {name: door-cloned-v1}
