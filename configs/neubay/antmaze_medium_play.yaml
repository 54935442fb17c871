defaults: [base/antmaze, _self_, size: paper, recipe: paper]

data: {name: antmaze-medium-play-v2}
