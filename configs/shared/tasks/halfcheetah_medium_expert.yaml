# @package _global_
defaults: [/run, _self_]

data: {name: halfcheetah-medium-expert-v2}
