defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: walker2d-medium-replay-v2}
encoder: {lr: 1e-6}
world: {max_epochs: null}
