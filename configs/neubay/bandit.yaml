# The paper's bandit has an algorithm of its own, whose defaults are in pipelines/bandit.py.
defaults: [/bandit_schema, /hydra_setup, _self_]

# Networks this small gain nothing from either.
compile: false
precision: fp32
log: {every: 200}
checkpoint: {every: 1000}
