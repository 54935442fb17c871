# @package _global_
defaults: [/run, _self_]

data: {name: hopper-medium-expert-v2}
