# @package _global_
defaults: [/run, _self_]

data: {name: halfcheetah-expert-v2}
