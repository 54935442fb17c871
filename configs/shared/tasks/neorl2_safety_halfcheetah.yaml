# @package _global_
defaults: [/tasks/custom, _self_]

data: {name: SafetyHalfCheetah}
eval: {episodes: 10}
