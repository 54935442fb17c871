# Small networks, with high learning rates.
defaults: [/tasks/quickstart, _self_]

compile: false # a run this short would gain less than compiling costs
train: {updates: 2000, batch_size: 1024}
world: {members: 12, elites: 10, hidden: [64, 64], lr: 3e-3, max_epochs: 15}
rollouts: {count: 20, buffer_rows: 200000}
encoder: {width: 32, lr: 3e-4}
actor: {hidden: [64, 64], lr: 2e-3}
critics: {count: 4, hidden: [64, 64], lr: 2e-3}
temperature: {lr: 1e-3}
real_weight: 0.2
tau: 0.02
eval: {every: 500, episodes: 10}
checkpoint: {every: 500}
