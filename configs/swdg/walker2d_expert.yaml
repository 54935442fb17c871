defaults: [base/gym, _self_, recipe: paper, algorithm: swdg]

data: {name: walker2d-expert-v2}
window: {rate: 0.8}
eta: 5.0
baselines: {sac_n: 100}
