defaults: [base/adroit, _self_, algorithm: swdg]

data: {name: hammer-cloned-v1}
