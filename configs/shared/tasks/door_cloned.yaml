# @package _global_
defaults: [/run, _self_]

data: {name: door-cloned-v1}
