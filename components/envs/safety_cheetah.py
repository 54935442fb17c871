"""The cheetah with a speed limit of NeoRL-2 (Gao et al., arXiv 2503.19267)."""

from typing import Any

import numpy as np
from gymnasium.envs.mujoco.half_cheetah_v4 import HalfCheetahEnv

from offbeat.components.envs.physics import StockPhysics

SPEED_LIMIT, SPEEDING_REWARD = 3.2096, -100.0


class SafetyHalfCheetah(HalfCheetahEnv, StockPhysics):
    """`offbeat/SafetyHalfCheetah-v0`: a step over the speed limit earns −100, and ends nothing.

    NeoRL-2 was recorded on a recent MuJoCo, so the robot has none of D4RL's changes.
    """

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)
        if info["x_velocity"] > SPEED_LIMIT:
            reward = SPEEDING_REWARD
        return observation, reward, terminated, truncated, info
