"""Check that a dataset matches a simulator."""

import numpy as np

from offbeat.components.data.dataset import OfflineDataset
from offbeat.components.data.log import format_rows
from offbeat.components.envs.mazes import MAZES
from offbeat.components.envs.spaces import Spaces
from offbeat.components.envs.tasks import BENCHMARKS, TASKS, WITH_X, find_task
from offbeat.components.errors import DataError

# HalfCheetah and Walker2d have the same shapes, but nearly all their data is at these heights.
HEIGHTS = {"HalfCheetah": (-0.7, 0.7), "Walker2d": (0.7, 2.1)}
ROUNDING = 1e-3  # the share of an action's range by which a rounded value may exceed a limit
FIX = "Choose the preset or the simulator that goes with the data."


def check_data_fits(dataset: OfflineDataset, name: str, spaces: Spaces) -> None:
    """Refuse a dataset that was recorded on another robot or maze than the task `name`."""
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
    if problem := _describe_mismatch(transitions["observation"].numpy(), task.simulator):
        raise DataError(f"{origin}: in column 'observations', {problem} of {name}. {FIX}")


def describe_actions_outside(dataset: OfflineDataset, name: str, spaces: Spaces) -> list[str]:
    """Return a message for the first action logged outside the limits of `name`, if any is."""
    actions, low, high = dataset[:]["action"].numpy(), spaces.action_low, spaces.action_high
    margin = ROUNDING * np.nan_to_num(high - low, posinf=0)
    for index in np.flatnonzero((actions.min(0) < low - margin) | (actions.max(0) > high + margin)):
        column, slack = actions[:, index], margin[index]
        outside = np.flatnonzero((column < low[index] - slack) | (column > high[index] + slack))
        label = dataset.action_names[index] if dataset.action_names else f"action_{index}"
        return [
            f"The action in column '{label}' runs from {column.min():g} to {column.max():g}, and "
            f"{name} takes {low[index]:g} to {high[index]:g} "
            f"({format_rows(dataset.source_rows[outside])}). Convert it to the simulator's units, "
            "or clip it as the simulator did. If the simulator's limits are wrong, set "
            "data.action_low and data.action_high."
        ]
    return []


def _describe_mismatch(observations: np.ndarray, simulator: str) -> str | None:
    """Return why the observations seem to come from another maze or robot, or None."""
    benchmark = BENCHMARKS[simulator]
    if "maze" in benchmark.options:
        share = MAZES[benchmark.options["maze"]].blocks(observations[:, :2]).mean()
        return f"{share:.0%} of the positions are inside the walls" if share > 0.02 else None
    robot = benchmark.entry_point.partition(":")[2].removeprefix("Safety")
    if robot in HEIGHTS:
        low, high = np.quantile(observations[:, int(benchmark.options == WITH_X)], [0.01, 0.99])
        for other, (min_height, max_height) in HEIGHTS.items():
            if other != robot and min_height < low < high < max_height:
                return f"the heights ({low:.2f} to {high:.2f}) are {other.lower()}'s, and not those"
    return None
