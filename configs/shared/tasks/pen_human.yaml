# @package _global_
defaults: [/run, _self_]

data: {name: pen-human-v1}
