defaults: [base/gym, _self_, algorithm: swdg]

data: {name: halfcheetah-full-replay-v2}
