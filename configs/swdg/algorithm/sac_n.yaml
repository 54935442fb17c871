# @package _global_
# EDAC with more critics and no diversity term.
critics:
  count: ${baselines.sac_n}
window:
  rate: 1.0
eta: 0.0
