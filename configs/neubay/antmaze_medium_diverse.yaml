defaults: [/tasks/antmaze_medium_diverse, base/antmaze, _self_, size: paper, recipe: paper]

encoder: {lr: 1e-6}
