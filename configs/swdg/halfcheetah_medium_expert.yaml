defaults: [base/gym, _self_, algorithm: swdg]

data: {name: halfcheetah-medium-expert-v2}
eta: 5.0
