defaults: [/tasks/door_cloned, base/adroit, _self_, size: paper, recipe: paper]
