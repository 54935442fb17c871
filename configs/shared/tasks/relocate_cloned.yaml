# @package _global_
defaults: [/run, _self_]

data: {name: relocate-cloned-v1}
