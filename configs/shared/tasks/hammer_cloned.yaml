# @package _global_
defaults: [/run, _self_]

data: {name: hammer-cloned-v1}
