defaults: [base/adroit, _self_, recipe: paper, algorithm: swdg]

data: {name: hammer-human-v1}
