defaults: [/tasks/custom, base/untuned, _self_]

eval: {episodes: 10}
