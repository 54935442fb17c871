defaults: [base/adroit, _self_, recipe: paper, algorithm: swdg]

data: {name: door-cloned-v1}
