defaults: [base/antmaze, _self_, size: paper]

data: {name: antmaze-medium-play-v2}
