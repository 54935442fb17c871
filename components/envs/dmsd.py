"""The double mass-spring-damper of NeoRL-2 (Gao et al., arXiv 2503.19267)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

TIME_STEP, MASS, STIFFNESS, DAMPING, MAX_FORCE = 0.2, 20.0, 2.0, 4.0, 30.0
# Each mass is tied to its own wall and to the other mass.
COUPLING = np.array([[-2.0, 1.0], [1.0, -2.0]])
MAX_START_POSITION, MAX_START_VELOCITY, MAX_TARGET = 0.25, 0.1, 1.5
NEW_TARGET_STEP, NEW_TARGET_PROBABILITY = 50, 0.5


class DoubleMassSpringDamper(gymnasium.Env[np.ndarray, np.ndarray]):
    """`offbeat/DMSD-v0`: push two masses, on springs and dampers between walls, to their targets.

    The observation is the two positions, the two velocities and the two targets. The action is the
    force on each mass, as a share of the largest. No episode terminates.
    """

    def __init__(self) -> None:
        self.observation_space = Box(-np.inf, np.inf, (6,), np.float64)
        self.action_space = Box(-1, 1, (2,))
        self.position, self.velocity, self.target = np.zeros((3, 2))
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.position = self._draw(MAX_START_POSITION)
        self.velocity = self._draw(MAX_START_VELOCITY)
        self.target = self._draw(MAX_TARGET)
        self._steps = 0
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        push = MAX_FORCE * np.clip(action, -1, 1, dtype=np.float64)
        force = push + COUPLING @ (STIFFNESS * self.position + DAMPING * self.velocity)
        # Explicit Euler: the position moves with the velocity from before the step.
        self.position = self.position + TIME_STEP * self.velocity
        self.velocity = self.velocity + TIME_STEP * force / MASS

        self._steps += 1
        if self._steps == NEW_TARGET_STEP:
            moves = self.np_random.random(2) < NEW_TARGET_PROBABILITY
            self.target = np.where(moves, self._draw(MAX_TARGET), self.target)
        reward = -np.log(np.abs(self.position - self.target) + 0.01).sum()
        return self._observation(), float(reward), False, False, {}

    def _draw(self, limit: float) -> np.ndarray:
        """Draw one value for each mass, uniformly within ±`limit`."""
        return self.np_random.uniform(-limit, limit, 2)

    def _observation(self) -> np.ndarray:
        return np.concatenate([self.position, self.velocity, self.target])
