# @package _global_
# Your own logs, with no simulator: data.path=plant.csv.
defaults: [/run, _self_]

data: {standardize: true, rewards: scale}
train: {updates: 50000}
eval: {every: 5000}
checkpoint: {every: 5000}
