defaults: [base/antmaze, _self_, size: paper]

data: {name: antmaze-large-play-v2}
