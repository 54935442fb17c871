defaults: [/tasks/antmaze_medium_play, base/antmaze, _self_, size: paper, recipe: paper]
