# @package _global_
# The paper's settings on D4RL's AntMaze tasks.
data: {reward_shift: -1.0}
train: {updates: 3000000}
eval: {every: 30000}
real_weight: 0.95
max_grad_norm: 1.0
rollouts: {buffer_rows: 60000000}
temperature: {initial: 1e-5, target_entropy: -80.0} # -10 dim A
