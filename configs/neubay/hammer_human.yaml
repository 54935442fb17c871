defaults: [base/adroit, _self_, size: paper]

data: {name: hammer-human-v1}
