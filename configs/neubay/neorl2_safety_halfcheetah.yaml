defaults: [/tasks/neorl2_safety_halfcheetah, base/untuned, _self_]
