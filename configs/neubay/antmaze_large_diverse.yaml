defaults: [base/antmaze, _self_, size: paper]

data: {name: antmaze-large-diverse-v2}
