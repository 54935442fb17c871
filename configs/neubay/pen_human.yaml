defaults: [base/adroit, _self_, size: paper, recipe: paper]

data: {name: pen-human-v1}
encoder: {lr: 3e-5}
world: {max_epochs: null}
