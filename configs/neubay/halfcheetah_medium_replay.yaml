defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: halfcheetah-medium-replay-v2}
encoder: {lr: 1e-5}
real_weight: 0.05
world: {max_epochs: null}
