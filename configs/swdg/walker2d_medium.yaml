defaults: [/tasks/walker2d_medium, _self_, recipe: paper, algorithm: swdg]

baselines: {sac_n: 20}
