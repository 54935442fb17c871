defaults: [/tasks/door_cloned, base/adroit, _self_, recipe: paper, algorithm: swdg]
