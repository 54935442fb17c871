defaults: [base/gym, _self_, recipe: paper, algorithm: swdg]

data: {name: walker2d-full-replay-v2}
baselines: {sac_n: 20}
