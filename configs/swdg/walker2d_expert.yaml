defaults: [/tasks/walker2d_expert, _self_, recipe: paper, algorithm: swdg]

window: {rate: 0.8}
eta: 5.0
baselines: {sac_n: 100}
