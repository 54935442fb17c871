# @package _global_
defaults: [/run, _self_]

data: {name: door-human-v1}
