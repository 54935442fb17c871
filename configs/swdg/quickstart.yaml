# Small networks, with high learning rates.
defaults: [/tasks/quickstart, _self_, recipe: paper, algorithm: swdg]

actor: {hidden: [64, 64], lr: 2e-3}
critics: {count: 6, hidden: [64, 64], lr: 2e-3}
window: {stride: 2}
tau: 0.02
baselines: {edac: 6}
