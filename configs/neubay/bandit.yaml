# The paper's bandit, with a smaller network that learns faster. docs/neubay.md has the paper's.
defaults: [/bandit_schema, /run, _self_]

data: {name: offbeat/Bandit-v0}
train: {updates: 5000, batch_size: 1000}
# Networks this small gain nothing from either.
compile: false
precision: fp32
memory: lstm
gamma: 0.99
tau: 0.03
huber_threshold: 100.0
initial_value: 48.0 # about the log's mean reward / (1 - gamma)
max_grad_norm: 1.0
world:
  path: null
  only: false
  members: 128
  elites: 100
  hidden: [16, 16]
  layer_norm: true
  lr: 1e-3
  weight_decay: 1e-4
  batch_size: 128
  max_epochs: 500
  patience: 5
rollouts: {count: 100, uncertainty: epistemic, penalty: 0.0, update_ratio: 0.01, buffer_rows: 1000000}
encoder: {width: 32, lr: 1e-3, sees_reward: true}
head: {hidden: [32, 32], lr: 1e-3, decay: true}
exploration: {final: 0.1, updates: 500}
log: {every: 200}
eval: {every: 1000, episodes: 20}
checkpoint: {every: 1000}
