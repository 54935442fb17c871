defaults: [/tasks/halfcheetah_medium_expert, _self_, recipe: paper, algorithm: swdg]

eta: 5.0
