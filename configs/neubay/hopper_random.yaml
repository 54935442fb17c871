defaults: [/tasks/hopper_random, _self_, size: paper, recipe: paper]

temperature: {lr: 0.0}
