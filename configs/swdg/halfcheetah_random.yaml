defaults: [/tasks/halfcheetah_random, _self_, recipe: paper, algorithm: swdg]

critics: {count: 6}
window: {stride: 2}
eta: 0.0
