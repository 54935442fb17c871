"""Make Gymnasium simulators, and find a task's sizes and limits from its simulator or its data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.wrappers import FlattenObservation, TransformAction, TransformObservation

from offbeat.components.data.readers.layout import match_keys
from offbeat.components.data.shapes import Shape
from offbeat.components.envs.guard import Guarded, simulator_faults
from offbeat.components.envs.observations import in_shape, shape_of
from offbeat.components.envs.task import Task
from offbeat.components.errors import SettingError
from offbeat.components.policies.input_shapes import flat_size

if TYPE_CHECKING:  # recording needs no PyTorch
    from tensordict import TensorDictBase

MAX_LEVELS, ROWS_PER_LEVEL = 32, 4
DISCRETE = (Discrete, MultiDiscrete, MultiBinary)


@dataclass(frozen=True)
class Spaces:
    """A task's observation size, action limits and episode step limit."""

    observation_size: int
    action_low: np.ndarray
    action_high: np.ndarray
    step_limit: int | None
    has_discrete_actions: bool = False

    @property
    def action_size(self) -> int:
        return len(self.action_low)


def shaped_like(task: Task, observation_shape: Shape | None) -> Task:
    """Return the task with observations flattened as data of this shape is, if there is one."""
    return task if observation_shape is None else replace(task, observation_shape=observation_shape)


def make_simulator(task: Task, **options: Any) -> gymnasium.Env[Any, Any]:
    """Make a task's Gymnasium environment, flattened like its data if the task says how."""
    return _flattened_for(task, make_unflattened(task, **options))


def make_unflattened(task: Task, **options: Any) -> gymnasium.Env[Any, Any]:
    with simulator_faults(f"Gymnasium cannot make {task.simulator}"):
        return gymnasium.make(task.spec or task.simulator, **options)


def _flattened_for(task: Task, env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    if task.observation_shape is not None:
        env = flatten_spaces(in_shape(env, task.observation_shape, task.simulator))
    return Guarded(flatten_spaces(env), task.simulator) if task.spec else env


def make_rendering_simulator(task: Task, **options: Any) -> gymnasium.Env[Any, Any]:
    """Make a task's environment with `render_mode="rgb_array"`, or refuse if it has none."""
    with make_simulator(task) as plain:
        if "rgb_array" not in plain.metadata.get("render_modes", ()):
            raise SettingError(
                f"{task.simulator} cannot be filmed, since it has no render mode 'rgb_array'."
            )
    return make_simulator(task, render_mode="rgb_array", **options)


def flatten_spaces(
    env: gymnasium.Env[Any, Any], names: Sequence[str] | None = None
) -> gymnasium.Env[Any, Any]:
    """Wrap an environment so that its observations and actions are flat vectors.

    A discrete action is rounded to the nearest integer. The entries of a `Dict` observation are
    ordered like `names`, a table's columns. A discrete observation is one number if the table has
    one column for it, and is otherwise one-hot.
    """
    observation_space, action_space = env.observation_space, env.action_space
    if names and isinstance(observation_space, Dict):
        ordered = Dict(
            [(key, observation_space[key]) for key in match_keys(names, list(observation_space))]
        )
        env = TransformObservation(env, lambda entries: entries, ordered)
    numbers = shape_of(env.observation_space)
    if names and numbers is not None and flat_size(numbers) == len(names):
        env = in_shape(env, numbers)
    elif not _is_vector(observation_space) and observation_space.is_np_flattenable:
        env = FlattenObservation(env)
    if isinstance(action_space, DISCRETE):
        shape: Any = action_space.shape
        low = np.broadcast_to(getattr(action_space, "start", 0), shape).ravel()
        count = (
            action_space.nvec
            if isinstance(action_space, MultiDiscrete)
            else action_space.n
            if isinstance(action_space, Discrete)
            else 2
        )
        high = low + np.ravel(count) - 1
        env = TransformAction(
            env,
            lambda action: (
                np.rint(action).clip(low, high).astype(action_space.dtype).reshape(shape)[()]
            ),
            Box(low.astype(np.float32), high.astype(np.float32)),
        )
    elif isinstance(action_space, Box) and not _is_vector(action_space):
        flat = gymnasium.spaces.flatten_space(action_space)
        env = TransformAction(env, lambda action: np.reshape(action, action_space.shape), flat)
    return env


def spaces_of(
    task: Task, *, for_scoring: bool = False, names: Sequence[str] | None = None
) -> Spaces:
    """Return the spaces of a task's simulator, which must be vectors with bounded actions.

    With `for_scoring`, actions may be unbounded, and any space `flatten_spaces` takes passes.
    `names` are then the columns of the data.
    """
    unflattened = make_unflattened(task)
    with _flattened_for(task, unflattened) as simulator:
        env = flatten_spaces(simulator, names) if for_scoring else simulator
        observations: Any = env.observation_space
        actions: Any = env.action_space
    if not (
        _is_vector(observations) and _is_vector(actions) and (for_scoring or actions.is_bounded())
    ):
        raise SettingError(
            f"{task.simulator} has observations {observations} and actions {actions}. "
            "Offbeat needs both to be vectors of numbers, with bounded actions."
        )
    limit = (task.spec or gymnasium.spec(task.simulator)).max_episode_steps
    is_discrete = isinstance(unflattened.action_space, DISCRETE)
    return Spaces(observations.shape[0], actions.low, actions.high, limit, is_discrete)


def logged_spaces(transitions: "TensorDictBase") -> Spaces:
    """Infer the spaces from data alone, taking the logged range of actions as their limits."""
    low, high = transitions["action"].aminmax(dim=0)
    return Spaces(transitions["observation"].shape[1], low.numpy(), high.numpy(), None)


def logged_levels(actions: np.ndarray) -> list[float] | None:
    """Return the distinct values of an action column [N] if it has only a few, as a switch does.

    Returns None otherwise, and also for a constant or a run of consecutive integers, which limits
    and rounding already describe.
    """
    if len(np.unique(actions[:: len(actions) // 1000 + 1])) > MAX_LEVELS:  # avoids a full sort
        return None
    levels = np.unique(actions)
    is_consecutive = (levels == levels.round()).all() and (np.diff(levels) == 1).all()
    # A short column has few distinct values even if the action is continuous.
    is_few = 1 < len(levels) <= min(MAX_LEVELS, len(actions) / ROWS_PER_LEVEL)
    return levels.tolist() if is_few and not is_consecutive else None


def _is_vector(space: gymnasium.Space[Any]) -> bool:
    return isinstance(space, Box) and len(space.shape) == 1
