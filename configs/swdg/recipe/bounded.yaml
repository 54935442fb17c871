# @package _global_
# Offbeat's: the actor stays among the logged actions, whatever the scale of Q.
eta: 0.0
cloning: 1.25
temperature: {initial: 0.1}
