defaults: [base/gym, _self_, recipe: paper, algorithm: swdg]

data: {name: halfcheetah-full-replay-v2}
