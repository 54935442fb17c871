defaults: [/tasks/hopper_expert, _self_, recipe: paper, algorithm: swdg]

critics: {count: 50}
window: {rate: 0.8, stride: 20}
baselines: {edac: 50, sac_n: 500}
