# What every task starts from: the algorithm's own dataclass, which has every default.
defaults: [/schema, /hydra_setup]
