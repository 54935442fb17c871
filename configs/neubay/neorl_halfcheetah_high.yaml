defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: HalfCheetah-v3-high}
encoder: {lr: 3e-5}
