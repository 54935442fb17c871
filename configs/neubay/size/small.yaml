# @package _global_
# For a laptop. The learning rates stay the preset's.
train: {updates: 100000, batch_size: 1024}
eval: {every: 5000, episodes: 10}
checkpoint: {every: 2500}
world: {members: 12, elites: 10, hidden: [128, 128, 128, 128], max_epochs: 5}
rollouts: {count: 20, buffer_rows: 2000000}
encoder: {width: 128}
actor: {hidden: [128, 128]}
critics: {count: 4, hidden: [128, 128]}
