defaults: [base/gym, _self_, algorithm: swdg]

data: {name: walker2d-medium-replay-v2}
baselines: {sac_n: 20}
