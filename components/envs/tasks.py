"""Each benchmark task's simulator and reference returns. `import offbeat` loads this file."""

import difflib
from dataclasses import dataclass

import gymnasium

from offbeat.components.errors import SettingError


@dataclass(frozen=True)
class Task:
    """A Gymnasium id, with D4RL's reference returns if there are any.

    Example:
        >>> Task("offbeat/Hopper-v2", reference=(0.0, 3000.0)).score(1500.0)
        50.0
    """

    simulator: str
    reference: tuple[float, float] | None = None  # the returns that score 0 and 100
    height: tuple[float, float] | None = None  # holds o[0] in nearly all of this robot's data

    def score(self, episode_return: float) -> float | None:
        if self.reference is None:
            return None
        low, high = self.reference
        return 100 * (episode_return - low) / (high - low)


ROBOTS = {
    "halfcheetah": Task("offbeat/HalfCheetah-v2", (-280.178953, 12135.0), height=(-0.7, 0.7)),
    "hopper": Task("offbeat/Hopper-v2", (-20.272305, 3234.3)),
    "walker2d": Task("offbeat/Walker2d-v2", (1.629008, 4592.3), height=(0.7, 2.1)),
}
QUALITIES = ("random", "medium", "medium-replay", "medium-expert", "expert", "full-replay")
TASKS = {f"{robot}-{quality}-v2": task for robot, task in ROBOTS.items() for quality in QUALITIES}
BANDIT, BANDIT_PULLS = "offbeat/Bandit-v0", 100


def find_task(name: str) -> Task:
    """The task of a dataset name or of a registered Gymnasium id.

    Example:
        >>> find_task("hopper-medium-v2").simulator, find_task("Pendulum-v1").reference
        ('offbeat/Hopper-v2', None)
    """
    known = TASKS | {task.simulator: task for task in ROBOTS.values()}
    if name in known:
        return known[name]
    # Gymnasium would import the module in "module:Env-v0", and names also come from stored files.
    if name in gymnasium.registry:
        return Task(name)
    close = difflib.get_close_matches(name, [*known, *gymnasium.registry], n=1)
    hint = f"Did you mean {close[0]}?" if close else "An example is hopper-medium-v2."
    raise SettingError(f"{name} is neither a known dataset nor a Gymnasium id. {hint}")


def register_simulators() -> None:
    for task in ROBOTS.values():
        robot = task.simulator.removeprefix("offbeat/").removesuffix("-v2")
        entry_point = f"offbeat.components.envs.locomotion:{robot}"
        gymnasium.register(task.simulator, entry_point, max_episode_steps=1000)
    gymnasium.register(
        BANDIT, "offbeat.components.envs.bandit:Bandit", max_episode_steps=BANDIT_PULLS
    )
