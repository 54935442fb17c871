# @package _global_
defaults: [/run, _self_]

data: {name: hopper-medium-replay-v2}
