defaults: [/tasks/pen_cloned, base/adroit, _self_, size: paper, recipe: paper]

real_weight: 0.8
world: {max_epochs: 2400}
