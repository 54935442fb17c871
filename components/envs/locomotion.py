"""Gymnasium's v4 robots, with the physics that recorded D4RL."""

from gymnasium.envs.mujoco.half_cheetah_v4 import HalfCheetahEnv
from gymnasium.envs.mujoco.hopper_v4 import HopperEnv
from gymnasium.envs.mujoco.walker2d_v4 import Walker2dEnv

from offbeat.components.envs.physics import D4RLPhysics


class HalfCheetah(HalfCheetahEnv, D4RLPhysics):
    """`offbeat/HalfCheetah-v2` and `offbeat/NeoRLHalfCheetah-v3`."""


class Hopper(HopperEnv, D4RLPhysics):
    """`offbeat/Hopper-v2` and `offbeat/NeoRLHopper-v3`."""


class Walker2d(Walker2dEnv, D4RLPhysics):
    """`offbeat/Walker2d-v2` and `offbeat/NeoRLWalker2d-v3`."""
