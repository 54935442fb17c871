defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: halfcheetah-medium-expert-v2}
encoder: {lr: 3e-5}
real_weight: 0.8
world: {max_epochs: 600}
