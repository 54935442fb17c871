# @package _global_
# Offbeat's, and the same for every dataset. docs/swdg.md gives the reason for each setting.
data: {standardize: true, rewards: scale}
train: {updates: 100000}
eval: {every: 5000}
checkpoint: {every: 5000}
tau: 0.01
eta: 0.0
multi_step: 5
multi_step_from: 200000 # on fewer rows, the critics learn the noise of such targets by heart
max_q_samples: null
anchor: {start: 10.0, floor: 0.7, half_life: 6000}
actor: {hidden: [256, 256], lr: 1e-3, average: 0.001}
critics:
  count: 6
  hidden: [256, 256]
  lr: 1e-3
  layer_norm: true
  gradient: autograd
  start_at_logged: true
window: {rate: 0.6, stride: 2}
temperature: {initial: 0.03, lr: 3e-4}
