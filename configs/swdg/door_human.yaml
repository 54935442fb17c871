defaults: [/tasks/door_human, base/adroit, _self_, recipe: paper, algorithm: swdg]
