defaults: [base/adroit, _self_, algorithm: swdg]

data: {name: relocate-cloned-v1}
