defaults: [base/gym, _self_, recipe: paper, algorithm: swdg]

data: {name: hopper-expert-v2}
critics: {count: 50}
window: {rate: 0.8, stride: 20}
baselines: {edac: 50, sac_n: 500}
