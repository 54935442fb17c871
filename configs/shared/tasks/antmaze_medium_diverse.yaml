# @package _global_
defaults: [/run, _self_]

data: {name: antmaze-medium-diverse-v2}
eval: {episodes: 100}
