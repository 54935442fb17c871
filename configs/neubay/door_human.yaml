defaults: [base/adroit, _self_, size: paper]

data: {name: door-human-v1}
