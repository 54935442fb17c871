defaults: [base/adroit, _self_, recipe: paper, algorithm: swdg]

data: {name: door-human-v1}
