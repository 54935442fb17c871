# Swing up a pendulum after seeing only random actions. Small networks, and no download.
defaults: [base/gym, _self_, recipe: paper, algorithm: swdg]

data: {name: Pendulum-v1, random_steps: 50000}
train: {updates: 4000}
actor: {hidden: [64, 64], lr: 2e-3}
critics: {count: 6, hidden: [64, 64], lr: 2e-3}
window: {stride: 2}
tau: 0.02
baselines: {edac: 6}
log: {every: 100}
eval: {every: 1000}
checkpoint: {every: 1000}
