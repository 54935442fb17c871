"""Each benchmark task's simulator and reference returns. `import offbeat` loads this file."""

import difflib
from dataclasses import dataclass, field
from typing import Any

import gymnasium

from offbeat.components.data import MINARI
from offbeat.components.envs.task import Reference, Task
from offbeat.components.errors import SettingError

BANDIT, BANDIT_PULLS = "offbeat/Bandit-v0", 100
WITH_X = {"exclude_current_positions_from_observation": False}  # the x position comes first
NAMING = (
    "Write a dataset as hopper-medium-v2, a Minari dataset as minari:mujoco/hopper/medium-v0, "
    "and, in a command, a simulator of your own as module:Plant-v0."
)


@dataclass(frozen=True)
class Benchmark:
    """How one of Offbeat's simulators is registered, and the datasets that it scores."""

    entry_point: str
    step_limit: int
    reference: Reference
    datasets: tuple[str, ...]
    options: dict[str, Any] = field(default_factory=dict)


def _gym(robot: str, reference: Reference) -> dict[str, Benchmark]:
    kinds = ("random", "medium", "medium-replay", "medium-expert", "expert", "full-replay")
    names = tuple(f"{robot.lower()}-{kind}-v2" for kind in kinds)
    return {f"offbeat/{robot}-v2": Benchmark(f"locomotion:{robot}", 1000, reference, names)}


def _neorl(robot: str, reference: Reference) -> dict[str, Benchmark]:
    names = tuple(f"{robot}-v3-{kind}" for kind in ("low", "medium", "high"))
    benchmark = Benchmark(f"locomotion:{robot}", 1000, reference, names, WITH_X)
    return {f"offbeat/NeoRL{robot}-v3": benchmark}


def _neorl2(
    task: str, entry_point: str, limit: int, reference: Reference, **options: Any
) -> dict[str, Benchmark]:
    names = (task, f"{task}-val")
    return {f"offbeat/{task}-v0": Benchmark(entry_point, limit, reference, names, options)}


def _adroit(task: str, limit: int, reference: Reference) -> dict[str, Benchmark]:
    names = tuple(f"{task.lower()}-{kind}-v1" for kind in ("human", "cloned", "expert"))
    return {f"offbeat/{task}-v1": Benchmark(f"adroit:{task}", limit, reference, names)}


def _antmaze(maze: str, limit: int, *kinds: str) -> dict[str, Benchmark]:
    names = tuple(f"antmaze-{maze}{kind}-v2" for kind in kinds)
    benchmark = Benchmark("antmaze:AntMaze", limit, (0.0, 1.0), names, {"maze": maze})
    return {f"offbeat/AntMaze{maze.title()}-v2": benchmark}


BENCHMARKS = {
    **_gym("HalfCheetah", (-280.178953, 12135.0)),
    **_gym("Hopper", (-20.272305, 3234.3)),
    **_gym("Walker2d", (1.629008, 4592.3)),
    **_neorl("HalfCheetah", (-298.0, 12284.0)),
    **_neorl("Hopper", (5.0, 3294.0)),
    **_neorl("Walker2d", (1.0, 5143.0)),
    **_neorl2("DMSD", "dmsd:DoubleMassSpringDamper", 100, (30.60, 849.51)),
    **_neorl2(
        "SafetyHalfCheetah", "safety_cheetah:SafetyHalfCheetah", 1000, (-283.0, 2507.0), **WITH_X
    ),
    **_adroit("Pen", 100, (96.262799, 3076.833102)),
    **_adroit("Door", 200, (-56.512833, 2880.569309)),
    **_adroit("Hammer", 200, (-274.856578, 12794.134825)),
    **_adroit("Relocate", 200, (-6.425911, 4233.877798)),
    **_antmaze("umaze", 700, "", "-diverse"),
    **_antmaze("medium", 1000, "-play", "-diverse"),
    **_antmaze("large", 1000, "-play", "-diverse"),
}
TASKS = {
    name: Task(simulator, benchmark.reference)
    for simulator, benchmark in BENCHMARKS.items()
    for name in (simulator, *benchmark.datasets)
}


def find_task(name: str) -> Task:
    """Return the task of a dataset name, a registered Gymnasium id, or `minari:` and a Minari id.

    Example:
        >>> find_task("hopper-medium-v2").simulator, find_task("Pendulum-v1").reference
        ('offbeat/Hopper-v2', None)
    """
    if name in TASKS:
        return TASKS[name]
    if name.startswith(MINARI):
        from offbeat.components.envs.minari_tasks import minari_task  # it needs an extra

        return minari_task(name.removeprefix(MINARI))
    # Accept only registered ids: a name may come from a stored file, and Gymnasium would import
    # the module in "module:Env-v0".
    if name in gymnasium.registry:
        return Task(name)
    known = {other.lower(): other for other in (*TASKS, *gymnasium.registry)}
    close = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.8)
    hint = f"Did you mean {known[close[0]]}?" if close else NAMING
    raise SettingError(f"{name} is neither a known dataset nor a Gymnasium id. {hint}")


def register_simulators() -> None:
    for simulator, benchmark in BENCHMARKS.items():
        gymnasium.register(
            simulator,
            f"offbeat.components.envs.{benchmark.entry_point}",
            max_episode_steps=benchmark.step_limit,
            kwargs=benchmark.options,
        )
    gymnasium.register(
        BANDIT, "offbeat.components.envs.bandit:Bandit", max_episode_steps=BANDIT_PULLS
    )
