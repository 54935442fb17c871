defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: HalfCheetah-v3-medium}
encoder: {lr: 3e-5}
