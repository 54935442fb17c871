defaults: [/tasks/halfcheetah_expert, _self_, recipe: paper, algorithm: swdg]
