# @package _global_
defaults: [/run, _self_]

data: {name: antmaze-umaze-v2}
eval: {episodes: 100}
