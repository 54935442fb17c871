defaults: [base/adroit, _self_, size: paper, recipe: paper]

data: {name: pen-cloned-v1}
real_weight: 0.8
world: {max_epochs: 2400}
