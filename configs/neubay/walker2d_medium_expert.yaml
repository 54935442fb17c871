defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: walker2d-medium-expert-v2}
encoder: {lr: 1e-6}
real_weight: 0.8
world: {max_epochs: 600}
