defaults: [base/gym, _self_, recipe: paper, algorithm: swdg]

data: {name: hopper-random-v2}
critics: {count: 50}
window: {stride: 10}
eta: 0.0
baselines: {edac: 50, sac_n: 500}
