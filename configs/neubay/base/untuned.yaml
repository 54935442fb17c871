# @package _global_
# Offbeat's sizes and rates, for data on which no paper gives settings.
train: {updates: 20000, batch_size: 1024}
world: {members: 12, elites: 10, hidden: [128, 128, 128], max_epochs: 50}
rollouts: {count: 20, buffer_rows: 2000000}
encoder: {width: 64, lr: 1e-4}
actor: {hidden: [128, 128], lr: 3e-4}
critics: {count: 4, hidden: [128, 128], lr: 3e-4}
temperature: {lr: 3e-4}
eval: {every: 2000}
checkpoint: {every: 2000}
