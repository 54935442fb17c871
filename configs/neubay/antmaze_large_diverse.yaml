defaults: [/tasks/antmaze_large_diverse, base/antmaze, _self_, size: paper, recipe: paper]
