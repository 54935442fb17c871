# @package _global_
# Every critic works at every update.
critics:
  count: ${baselines.edac}
window:
  rate: 1.0
