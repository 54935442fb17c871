defaults: [base/gym, _self_, recipe: paper, algorithm: swdg]

data: {name: halfcheetah-medium-expert-v2}
eta: 5.0
