defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: hopper-medium-expert-v2}
encoder: {lr: 3e-6}
temperature: {lr: 0.0}
world: {max_epochs: 600}
