defaults: [/tasks/pen_cloned, base/adroit, _self_, recipe: paper, algorithm: swdg]

critics: {count: 20}
window: {stride: 4}
baselines: {edac: 20}
actor: {lr: 3e-5}
temperature: {lr: 3e-5}
eta: 10.0
max_q_samples: 10
