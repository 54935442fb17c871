# @package _global_
defaults: [/run, _self_]

data: {name: hammer-human-v1}
