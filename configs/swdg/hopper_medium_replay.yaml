defaults: [/tasks/hopper_medium_replay, _self_, recipe: paper, algorithm: swdg]

critics: {count: 50}
window: {stride: 10}
baselines: {edac: 50, sac_n: 200}
