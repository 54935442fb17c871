# @package _global_
# The paper's settings on D4RL's locomotion tasks. A preset holds only what differs from these.
defaults:
  - /neubay_schema
  - /run
  - _self_

train:
  updates: 2000000
  batch_size: 2048
eval:
  every: 20000
  episodes: 20
memory: lstm
gamma: 0.99
tau: 0.005
real_weight: 0.5
max_grad_norm: 1000.0
world:
  path: null
  only: false
  members: 128
  elites: 100
  hidden: [200, 200, 200, 200]
  layer_norm: true
  lr: 1e-3
  weight_decay: 5e-5
  batch_size: 256
  max_epochs: 1200
  patience: 5
rollouts:
  count: 100
  uncertainty: epistemic
  quantile: 1.0
  horizon: null
  step_limit: null
  termination: null
  penalty: 0.0
  update_ratio: 0.05
  buffer_rows: 40000000
encoder:
  width: 256
  sees_reward: true
actor:
  hidden: [256, 256]
  lr: 1e-4
  decay: true
critics:
  count: 10
  sampled: 2
  hidden: [256, 256]
  lr: 1e-4
temperature:
  initial: 0.2
  lr: 1e-4
