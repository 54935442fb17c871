defaults: [/tasks/neorl2_dmsd, base/untuned, _self_]
