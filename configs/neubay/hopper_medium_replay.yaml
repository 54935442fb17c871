defaults: [/tasks/hopper_medium_replay, _self_, size: paper, recipe: paper]

encoder: {lr: 3e-7}
temperature: {lr: 0.0}
world: {max_epochs: null}
