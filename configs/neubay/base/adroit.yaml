# @package _global_
# The paper's settings on D4RL's Adroit tasks.
train: {batch_size: 1024}
max_grad_norm: 10000.0
world: {hidden: [400, 400, 400, 400], lr: 3e-4}
actor: {hidden: [256, 256, 256]}
critics: {hidden: [256, 256, 256]}
temperature: {initial: 0.1}
