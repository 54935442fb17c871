# @package _global_
defaults: [/run, _self_]

data: {name: walker2d-random-v2}
