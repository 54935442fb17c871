defaults: [base/adroit, _self_, algorithm: swdg]

data: {name: hammer-human-v1}
