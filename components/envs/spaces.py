"""The sizes and limits of a task's simulator."""

from dataclasses import dataclass

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from offbeat.components.envs.tasks import Task
from offbeat.components.errors import SettingError


@dataclass(frozen=True)
class Spaces:
    observation_size: int
    action_low: np.ndarray
    action_high: np.ndarray
    step_limit: int | None

    @property
    def action_size(self) -> int:
        return len(self.action_low)


def spaces_of(task: Task) -> Spaces:
    try:
        env = gymnasium.make(task.simulator)
    except (gymnasium.error.Error, ImportError) as error:
        raise SettingError(f"Gymnasium cannot make {task.simulator}: {error}") from None
    with env:
        observations, actions = env.observation_space, env.action_space
    if not (
        isinstance(observations, Box)
        and isinstance(actions, Box)
        and len(observations.shape) == len(actions.shape) == 1
        and actions.is_bounded()
    ):
        raise SettingError(
            f"{task.simulator} has observations {observations} and actions {actions}. "
            "Offbeat needs both to be vectors of numbers, with bounded actions."
        )
    limit = gymnasium.spec(task.simulator).max_episode_steps
    return Spaces(observations.shape[0], actions.low, actions.high, limit)
