# @package _global_
defaults: [/run, _self_]

data: {name: hopper-expert-v2}
