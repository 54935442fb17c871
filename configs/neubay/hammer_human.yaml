defaults: [/tasks/hammer_human, base/adroit, _self_, size: paper, recipe: paper]
