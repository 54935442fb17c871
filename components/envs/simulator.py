"""A task's simulator as a TorchRL environment, and whether data belongs to it."""

from typing import Any

import gymnasium
import numpy as np
from torchrl.envs import Compose, DoubleToFloat, EnvBase, GymWrapper, TransformedEnv

from offbeat.components.data.dataset import OfflineDataset
from offbeat.components.envs.history import History
from offbeat.components.envs.spaces import spaces_of
from offbeat.components.envs.tasks import ROBOTS, TASKS, find_task
from offbeat.components.errors import DataError


def make_env(name: str, **options: Any) -> EnvBase:
    """The float32 simulator of a dataset name or a Gymnasium id. Gymnasium takes the `options`.

    Example:
        >>> make_env("hopper-medium-v2").rollout(3)["next", "observation"].shape
        torch.Size([3, 11])
    """
    simulator = gymnasium.make(find_task(name).simulator, **options)
    return TransformedEnv(GymWrapper(simulator), Compose(DoubleToFloat(), History()))


def check_data_fits(dataset: OfflineDataset, name: str) -> None:
    """Refuse another robot's data for the task `name`."""
    task, source, transitions = find_task(name), dataset.source, dataset[:]
    spaces, origin = spaces_of(task), source.path or source.name
    fix = "Choose the preset that goes with the data."
    for key, size in (("observation", spaces.observation_size), ("action", spaces.action_size)):
        if transitions[key].shape[1] != size:
            raise DataError(
                f"{origin}: column '{key}s' has rows of shape ({transitions[key].shape[1]},), "
                f"and {name} has ({size},). {fix}"
            )
    if source.task in TASKS and task.reference and TASKS[source.task] != task:
        raise DataError(f"{origin} holds {source.task}, which is not the robot of {name}. {fix}")
    # HalfCheetah and Walker2d have the same shapes, but stand at different heights.
    if task.height:
        low, high = np.quantile(transitions["observation"][:, 0].numpy(), [0.01, 0.99])
        for robot, other in ROBOTS.items():
            if other != task and other.height and other.height[0] < low < high < other.height[1]:
                raise DataError(
                    f"{origin}: the heights in column 'observations' ({low:.2f} to {high:.2f}) are "
                    f"{robot}'s, and {name} has {task.height[0]} to {task.height[1]}. {fix}"
                )
