# @package _global_
defaults: [/run, _self_]

data: {name: Walker2d-v3-low}
