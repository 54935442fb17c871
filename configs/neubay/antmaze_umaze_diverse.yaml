defaults: [/tasks/antmaze_umaze_diverse, base/antmaze, _self_, size: paper, recipe: paper]

encoder: {lr: 3e-6}
