defaults: [/tasks/halfcheetah_medium_replay, _self_, recipe: paper, algorithm: swdg]

critics: {count: 6}
window: {stride: 2}
