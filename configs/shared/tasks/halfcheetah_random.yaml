# @package _global_
defaults: [/run, _self_]

data: {name: halfcheetah-random-v2}
