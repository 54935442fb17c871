defaults: [/tasks/halfcheetah_medium, _self_, recipe: paper, algorithm: swdg]

critics: {count: 6}
window: {stride: 2}
