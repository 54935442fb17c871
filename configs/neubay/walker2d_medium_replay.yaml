defaults: [/tasks/walker2d_medium_replay, _self_, size: paper, recipe: paper]

encoder: {lr: 1e-6}
world: {max_epochs: null}
