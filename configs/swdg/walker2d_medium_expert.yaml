defaults: [base/gym, _self_, recipe: paper, algorithm: swdg]

data: {name: walker2d-medium-expert-v2}
eta: 5.0
baselines: {sac_n: 20}
