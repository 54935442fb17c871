defaults: [base/adroit, _self_, size: paper]

data: {name: hammer-cloned-v1}
