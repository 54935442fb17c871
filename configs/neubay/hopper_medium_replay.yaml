defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: hopper-medium-replay-v2}
encoder: {lr: 3e-7}
temperature: {lr: 0.0}
world: {max_epochs: null}
