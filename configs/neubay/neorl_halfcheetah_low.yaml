defaults: [base/locomotion, _self_, size: paper, recipe: paper]

data: {name: HalfCheetah-v3-low}
encoder: {lr: 1e-5}
real_weight: 0.8
