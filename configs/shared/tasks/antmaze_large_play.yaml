# @package _global_
defaults: [/run, _self_]

data: {name: antmaze-large-play-v2}
eval: {episodes: 100}
