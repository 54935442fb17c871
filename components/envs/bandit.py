"""The two-armed Bernoulli bandit of NEUBAY (Ni et al., arXiv 2512.04341)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from offbeat.components.data.columns import Columns
from offbeat.components.envs.tasks import BANDIT_PULLS

SEEN_PAYS = 0.5  # the mean reward of the first arm, the only one in the dataset


class Bandit(gymnasium.Env[np.ndarray, np.ndarray]):
    """`offbeat/Bandit-v0`: the action's argmax chooses the arm, and the observation is always 0."""

    def __init__(self, unseen_pays: float = 0.99) -> None:
        self.pays = (SEEN_PAYS, unseen_pays)
        self.observation_space, self.action_space = Box(-1, 1, (1,)), Box(-1, 1, (2,))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        won = self.np_random.random() < self.pays[action.argmax()]
        return np.zeros(1, np.float32), float(won), False, False, {}


def bandit_log(episodes: int = 10, seed: int = 0) -> Columns:
    """Return a dataset in D4RL's columns that only ever chooses the first arm."""
    rows = episodes * BANDIT_PULLS
    return {
        "observations": np.zeros((rows, 1)),
        "actions": np.tile([1.0, 0.0], (rows, 1)),
        "next_observations": np.zeros((rows, 1)),
        "rewards": np.random.default_rng(seed).random(rows) < SEEN_PAYS,
        "terminals": np.zeros(rows, bool),
        "timeouts": np.arange(1, rows + 1) % BANDIT_PULLS == 0,
    }
