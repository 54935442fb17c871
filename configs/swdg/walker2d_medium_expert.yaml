defaults: [/tasks/walker2d_medium_expert, _self_, recipe: paper, algorithm: swdg]

eta: 5.0
baselines: {sac_n: 20}
