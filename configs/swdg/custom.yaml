# With no simulator, a collapse would go unseen, so the recipe is the safest that was measured.
defaults: [/tasks/custom, base/untuned, _self_, recipe: fast, algorithm: swdg]
