# @package _global_
# Swing up a pendulum after seeing only random actions. It needs no download.
defaults: [/run, _self_]

data: {name: Pendulum-v1, random_steps: 50000}
train: {updates: 4000}
log: {every: 100}
eval: {every: 1000}
checkpoint: {every: 1000}
