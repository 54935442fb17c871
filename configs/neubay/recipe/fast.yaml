# @package _global_
# Offbeat's, to go with size=small. It was tuned on halfcheetah-random alone (docs/neubay.md).
train: {updates: 40000}
eval: {every: 2000}
checkpoint: {every: 2000}
tau: 0.02
encoder: {width: 64, lr: 3e-4}
actor: {lr: 1e-3}
critics: {lr: 1e-3}
temperature: {lr: 1e-3}
