# @package _global_
defaults: [/run, _self_]

data: {name: HalfCheetah-v3-medium}
