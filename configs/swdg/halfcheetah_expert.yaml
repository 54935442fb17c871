defaults: [base/gym, _self_, algorithm: swdg]

data: {name: halfcheetah-expert-v2}
