defaults: [base/gym, _self_, recipe: paper, algorithm: swdg]

data: {name: walker2d-medium-v2}
baselines: {sac_n: 20}
