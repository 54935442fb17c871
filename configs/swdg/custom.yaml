# With no simulator, a collapse would go unseen, so the recipe is the safest that was measured.
defaults: [/tasks/custom, _self_, recipe: fast, algorithm: swdg]

actor: {hidden: [256, 256]}
critics: {hidden: [256, 256]}
baselines: {sac_n: 20}
