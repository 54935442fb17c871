defaults: [/tasks/neorl2_dmsd, base/untuned, _self_, recipe: fast, algorithm: swdg]
