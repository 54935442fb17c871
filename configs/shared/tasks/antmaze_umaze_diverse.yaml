# @package _global_
defaults: [/run, _self_]

data: {name: antmaze-umaze-diverse-v2}
eval: {episodes: 100}
