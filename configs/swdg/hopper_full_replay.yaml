defaults: [base/gym, _self_, recipe: paper, algorithm: swdg]

data: {name: hopper-full-replay-v2}
critics: {count: 50}
window: {stride: 10}
baselines: {edac: 50, sac_n: 200}
