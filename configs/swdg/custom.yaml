# Your own logs, with no simulator: data.path=plant.csv. These sizes and rates are Offbeat's.
# With no simulator, a collapse would go unseen, so the recipe is the safest that was measured.
defaults: [base/gym, _self_, recipe: fast, algorithm: swdg]

data: {name: null, standardize: true, rewards: scale}
train: {updates: 50000}
actor: {hidden: [256, 256]}
critics: {hidden: [256, 256]}
baselines: {sac_n: 20}
eval: {every: 5000}
checkpoint: {every: 5000}
