defaults: [base/adroit, _self_, algorithm: swdg]

data: {name: door-human-v1}
