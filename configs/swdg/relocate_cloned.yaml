defaults: [base/adroit, _self_, recipe: paper, algorithm: swdg]

data: {name: relocate-cloned-v1}
