defaults: [/tasks/halfcheetah_medium_replay, _self_, size: paper, recipe: paper]

real_weight: 0.05
world: {max_epochs: null}
