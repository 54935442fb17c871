# @package _global_
# The paper's settings on D4RL's Gym tasks. A preset holds only what differs from these.
defaults:
  - /swdg_schema
  - /run
  - _self_

train:
  updates: 3000000
  batch_size: 256
gamma: 0.99
tau: 0.005
eta: 1.0
target: previous
cloning: null
max_q_samples: null
multi_step: null
multi_step_from: null
anchor: {start: null, floor: null, half_life: null}
actor:
  average: null
  hidden: [256, 256, 256]
  lr: 3e-4
critics:
  count: 10
  hidden: [256, 256, 256]
  lr: 3e-4
  gradient: closed_form
window:
  rate: 0.6
  stride: 4
temperature:
  initial: 1.0
  lr: 3e-4
baselines:
  edac: 10
  sac_n: 10
