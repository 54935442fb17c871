# @package _global_
defaults: [/run, _self_]

data: {name: hopper-random-v2}
