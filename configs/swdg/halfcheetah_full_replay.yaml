defaults: [/tasks/halfcheetah_full_replay, _self_, recipe: paper, algorithm: swdg]
