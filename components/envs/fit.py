"""Whether data belongs to a simulator."""

import numpy as np

from offbeat.components.data.dataset import OfflineDataset
from offbeat.components.envs.mazes import MAZES
from offbeat.components.envs.spaces import Spaces
from offbeat.components.envs.tasks import BENCHMARKS, TASKS, find_task
from offbeat.components.errors import DataError

# HalfCheetah and Walker2d have the same shapes, but nearly all their data is at these heights.
HEIGHTS = {"HalfCheetah": (-0.7, 0.7), "Walker2d": (0.7, 2.1)}
FIX = "Choose the preset or the simulator that goes with the data."


def check_data_fits(dataset: OfflineDataset, name: str, spaces: Spaces) -> None:
    """Refuse another robot's data for the task `name`, which has these `spaces`."""
    task, source, transitions = find_task(name), dataset.source, dataset[:]
    origin = source.path or source.name
    for key, size in (("observation", spaces.observation_size), ("action", spaces.action_size)):
        if transitions[key].shape[1] != size:
            raise DataError(
                f"{origin}: column '{key}s' has rows of shape ({transitions[key].shape[1]},), "
                f"and {name} has ({size},). {FIX}"
            )
    if name not in TASKS:
        return
    if source.kind == "minari":
        raise DataError(
            f"{origin} is a Minari dataset, which is scored in its own environment and never "
            f"against {name}. Set data.name=null."
        )
    if TASKS.get(source.task or name, task) != task:
        raise DataError(f"{origin} holds {source.task}, which is not the robot of {name}. {FIX}")
    if problem := _misplaced(transitions["observation"].numpy(), task.simulator):
        raise DataError(f"{origin}: in column 'observations', {problem} of {name}. {FIX}")


def _misplaced(observations: np.ndarray, simulator: str) -> str | None:
    benchmark = BENCHMARKS[simulator]
    if "maze" in benchmark.options:
        share = MAZES[benchmark.options["maze"]].blocks(observations[:, :2]).mean()
        return f"{share:.0%} of the positions are inside the walls" if share > 0.02 else None
    robot = benchmark.entry_point.partition(":")[2]
    if robot in HEIGHTS:
        low, high = np.quantile(observations[:, int("NeoRL" in simulator)], [0.01, 0.99])
        for other, (least, most) in HEIGHTS.items():
            if other != robot and least < low < high < most:
                return f"the heights ({low:.2f} to {high:.2f}) are {other.lower()}'s, and not those"
    return None
