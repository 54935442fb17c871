defaults: [base/gym, _self_, recipe: paper, algorithm: swdg]

data: {name: halfcheetah-expert-v2}
