"""The sizes and limits of a task: its simulator's, or what its data shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.wrappers import FlattenObservation, TransformAction, TransformObservation
from tensordict import TensorDictBase

from offbeat.components.data.readers.layout import match_keys
from offbeat.components.envs.task import Task
from offbeat.components.errors import SettingError

MAX_LEVELS, ROWS_PER_LEVEL = 32, 4


@dataclass(frozen=True)
class Spaces:
    observation_size: int
    action_low: np.ndarray
    action_high: np.ndarray
    step_limit: int | None

    @property
    def action_size(self) -> int:
        return len(self.action_low)


def make_simulator(task: Task, **options: Any) -> gymnasium.Env[Any, Any]:
    """A Minari dataset's is flattened, as its data is."""
    try:
        env = gymnasium.make(task.spec or task.simulator, **options)
    except Exception as error:  # a simulator is another's code, and fails in its own ways
        cause = f"{type(error).__name__}: {error}".removesuffix(": ").removesuffix(".")
        raise SettingError(f"Gymnasium cannot make {task.simulator} ({cause}).") from None
    return with_vectors(env) if task.spec else env


def make_drawing_simulator(task: Task, **options: Any) -> gymnasium.Env[Any, Any]:
    with make_simulator(task) as plain:
        if "rgb_array" not in plain.metadata.get("render_modes", ()):
            raise SettingError(
                f"{task.simulator} cannot be filmed, since it has no render mode 'rgb_array'."
            )
    return make_simulator(task, render_mode="rgb_array", **options)


def with_vectors(
    env: gymnasium.Env[Any, Any], names: Sequence[str] | None = None
) -> gymnasium.Env[Any, Any]:
    """Observations and actions become vectors. A discrete action is the nearest whole number.

    A dictionary's entries are put in the order of `names`, a table's columns.
    """
    observations, actions = env.observation_space, env.action_space
    if names and isinstance(observations, Dict):
        ordered = Dict([(key, observations[key]) for key in match_keys(names, list(observations))])
        env = TransformObservation(env, lambda entries: entries, ordered)
    if not _is_vector(observations) and observations.is_np_flattenable:
        env = FlattenObservation(env)
    if isinstance(actions, Discrete | MultiDiscrete | MultiBinary):
        shape: Any = actions.shape
        first = np.broadcast_to(getattr(actions, "start", 0), shape).ravel()
        count = (
            actions.nvec
            if isinstance(actions, MultiDiscrete)
            else actions.n
            if isinstance(actions, Discrete)
            else 2
        )
        last = first + np.ravel(count) - 1
        env = TransformAction(
            env,
            lambda action: (
                np.rint(action).clip(first, last).astype(actions.dtype).reshape(shape)[()]
            ),
            Box(first.astype(np.float32), last.astype(np.float32)),
        )
    elif isinstance(actions, Box) and not _is_vector(actions):
        flat = gymnasium.spaces.flatten_space(actions)
        env = TransformAction(env, lambda action: np.reshape(action, actions.shape), flat)
    return env


def spaces_of(task: Task, *, for_scoring: bool = False) -> Spaces:
    """Training needs bounded vectors. Scoring takes whatever `with_vectors` can make one."""
    with make_simulator(task) as made:
        env = with_vectors(made) if for_scoring else made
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
    return Spaces(observations.shape[0], actions.low, actions.high, limit)


def logged_spaces(transitions: TensorDictBase) -> Spaces:
    """With no simulator, actions keep to the range that was logged."""
    low, high = transitions["action"].aminmax(dim=0)
    return Spaces(transitions["observation"].shape[1], low.numpy(), high.numpy(), None)


def logged_levels(actions: np.ndarray) -> list[float] | None:
    """Return the values of one action [N] if it has only a few, as a switch or a code does.

    Returns None for any other, and for one that is constant or takes every whole number in its
    range, where limits and rounding say the same.
    """
    if len(np.unique(actions[:: len(actions) // 1000 + 1])) > MAX_LEVELS:  # spares a full sort
        return None
    levels = np.unique(actions)
    is_counting = (levels == levels.round()).all() and (np.diff(levels) == 1).all()
    # Among few rows, few values prove nothing.
    is_few = 1 < len(levels) <= min(MAX_LEVELS, len(actions) / ROWS_PER_LEVEL)
    return levels.tolist() if is_few and not is_counting else None


def _is_vector(space: gymnasium.Space[Any]) -> bool:
    return isinstance(space, Box) and len(space.shape) == 1
