defaults: [/tasks/hopper_random, _self_, recipe: paper, algorithm: swdg]

critics: {count: 50}
window: {stride: 10}
eta: 0.0
baselines: {edac: 50, sac_n: 500}
