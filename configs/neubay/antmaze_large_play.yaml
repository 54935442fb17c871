defaults: [/tasks/antmaze_large_play, base/antmaze, _self_, size: paper, recipe: paper]
