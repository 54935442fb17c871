defaults: [base/adroit, _self_, algorithm: swdg]

data: {name: relocate-human-v1}
