defaults: [/tasks/antmaze_umaze, base/antmaze, _self_, size: paper, recipe: paper]

encoder: {lr: 3e-6}
