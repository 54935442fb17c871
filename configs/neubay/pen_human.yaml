defaults: [/tasks/pen_human, base/adroit, _self_, size: paper, recipe: paper]

encoder: {lr: 3e-5}
world: {max_epochs: null}
