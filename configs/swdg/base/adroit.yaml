# @package _global_
# EDAC's settings on D4RL's Adroit tasks. The window is Offbeat's choice.
data: {rewards: standardize}
train: {updates: 200000}
eval: {every: 10000}
eta: 200.0
critics: {count: 50}
window: {stride: 10}
baselines: {edac: 50, sac_n: 100}
