# @package _global_
defaults: [/run, _self_]

data: {name: Hopper-v3-medium}
