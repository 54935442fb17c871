"""Build a task from a Minari dataset's metadata, and check that its simulator can be used."""

import dataclasses
import importlib
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Space

from offbeat.components.data.readers.minari_store import open_minari
from offbeat.components.envs.guard import SimulatorError, simulator_faults
from offbeat.components.envs.observations import describe_space, flatten_alike, shape_of
from offbeat.components.envs.spaces import make_simulator, make_unflattened, spaces_of
from offbeat.components.envs.task import Task
from offbeat.components.errors import SettingError, needs_extra

# The allowed wrapper modules. Rendering wrappers are excluded, because they write files.
WRAPPERS = tuple(
    f"gymnasium.wrappers.{module}:"
    for kind in ("observation", "action", "reward")
    for module in ("common", f"transform_{kind}", f"stateful_{kind}")
)


def minari_task(name: str) -> Task:
    """Return a Minari dataset's task, preferring its evaluation environment if it has one."""
    with open_minari(name) as dataset:
        metadata = dataset.storage.metadata
        spec, shape = dataset.env_spec, shape_of(dataset.observation_space)
    if (eval_spec := metadata.get("eval_env_spec")) is not None:
        with simulator_faults(f"The Minari dataset {name} has an unreadable eval_env_spec"):
            spec = EnvSpec.from_json(eval_spec)
    if spec is None:
        raise SettingError(f"The Minari dataset {name} names no environment.")
    if str(spec.entry_point).startswith("gymnasium_robotics."):
        with simulator_faults(f"Gymnasium cannot make {spec.id}"), needs_extra("adroit"):
            importlib.import_module("gymnasium_robotics")
    # Use the registry's entry point, so that a dataset cannot choose what is imported.
    registered = gymnasium.registry.get(spec.id)
    refused = [
        w.entry_point for w in spec.additional_wrappers if not _is_allowed_wrapper(w.entry_point)
    ]
    if registered is None or refused:
        raise SettingError(
            f"The Minari dataset {name} needs {refused[0] if refused else spec.id}, which is not "
            "registered with Gymnasium, and Offbeat imports no code that a dataset names."
        )
    reference = (metadata.get("ref_min_score"), metadata.get("ref_max_score"))
    is_scored = None not in reference and reference[0] != reference[1]
    options = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
    spec = dataclasses.replace(spec, entry_point=registered.entry_point, kwargs=options)
    return Task(spec.id, reference if is_scored else None, spec, shape)


def try_own_simulator(name: str, action: np.ndarray) -> None:
    """Raise a `SettingError` unless a dataset's simulator has its spaces, resets and steps.

    Args:
        action: a logged action, as a vector, for the trial step.
    """
    task = minari_task(name)
    with open_minari(name) as dataset:
        recorded = {"observations": dataset.observation_space, "actions": dataset.action_space}
    env = make_unflattened(task)
    with suppress(Exception):  # a simulator that cannot close can still score
        env.close()
    if not flatten_alike(shape_of(env.observation_space), task.observation_shape):
        _refuse(task, "observations", env.observation_space, recorded["observations"])
    if not _are_same_actions(env.action_space, recorded["actions"]):
        _refuse(task, "actions", env.action_space, recorded["actions"])
    spaces_of(task)
    with make_simulator(task) as env:
        env.reset(seed=0)
        env.step(action)


def _are_same_actions(simulated: Space[Any], recorded: Space[Any]) -> bool:
    """Boxes may differ in their limits, which are checked against the logged actions."""
    if isinstance(simulated, Box) and isinstance(recorded, Box):
        return flatten_alike(simulated.shape, recorded.shape)
    return simulated == recorded


def _refuse(task: Task, what: str, simulated: Space[Any], recorded: Space[Any]) -> None:
    raise SimulatorError(
        f"{task.simulator} has other {what} than the data: {describe_space(simulated)}, where the "
        f"data has {describe_space(recorded)}."
    )


def _is_allowed_wrapper(entry_point: str) -> bool:
    wrapper = entry_point.rpartition(":")[2]
    return entry_point.startswith(WRAPPERS) and wrapper in gymnasium.wrappers.__all__
