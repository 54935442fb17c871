defaults: [base/adroit, _self_, algorithm: swdg]

data: {name: door-cloned-v1}
