# @package _global_
# Offbeat's, for data on which no paper gives settings.
actor: {hidden: [256, 256]}
critics: {hidden: [256, 256]}
baselines: {sac_n: 20}
