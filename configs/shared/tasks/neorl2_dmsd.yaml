# @package _global_
defaults: [/tasks/custom, _self_]

data: {name: DMSD}
eval: {episodes: 100} # they are short, and their returns depend on the targets that are drawn
