# @package _global_
# The preset as it stands.
