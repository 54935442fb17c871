"""Flatten a simulator's observations in the order of the data that a policy was trained on."""

from functools import reduce
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Space, Tuple
from gymnasium.wrappers import TransformObservation

from offbeat.components.data.shapes import Shape
from offbeat.components.errors import SettingError
from offbeat.components.policies.input_shapes import describe_shape, entries, flat_size


def shape_of(space: Space[Any]) -> Shape | None:
    """Return the shape of a space's values, or None if they are not all arrays of numbers.

    A discrete value is one number, as in the data. A tuple counts as a dictionary of its places.
    """
    if not isinstance(space, Dict | Tuple):
        return space.shape
    parts = space.items() if isinstance(space, Dict) else enumerate(space.spaces)
    shapes: dict[str, Any] = {str(key): shape_of(part) for key, part in parts}
    return None if None in shapes.values() else shapes


def describe_space(space: Space[Any]) -> str:
    shape = shape_of(space)
    return (
        describe_shape(shape) if shape is not None and isinstance(space, Box | Dict) else str(space)
    )


def flatten_alike(first: Shape | None, second: Shape | None) -> bool:
    """Return whether two shapes have the same keys, in any order, and the same arrays."""
    if first is None or second is None:
        return False
    return _without_ones(first) == _without_ones(second)


def in_shape(
    env: gymnasium.Env[Any, Any], shape: Shape, name: str = "The simulator"
) -> gymnasium.Env[Any, Any]:
    """Wrap an environment so that its observations are flattened as data of this shape was.

    Entries are matched by their keys. An environment that already gives vectors is left as it is.
    """
    space = env.observation_space
    given = shape_of(space)
    if given == (flat_size(shape),) and isinstance(space, Box):
        return env
    if given is not None and flat_size(given) == flat_size(shape) == 1:
        shape = given  # one number has no order to get wrong
    if not flatten_alike(given, shape):
        raise SettingError(
            f"{name} observes {describe_space(space)}, and the data has {describe_shape(shape)}. "
            "Choose the simulator that goes with the data."
        )
    paths = [path for path, _ in entries(shape)]

    def flatten(observation: Any) -> np.ndarray:
        arrays = [np.ravel(reduce(_entry, path, observation)) for path in paths]
        return np.concatenate(arrays, dtype=float)

    return TransformObservation(env, flatten, Box(-np.inf, np.inf, (flat_size(shape),), np.float64))


def _entry(observation: Any, key: str) -> Any:
    return observation[int(key) if isinstance(observation, tuple | list) else key]


def _without_ones(shape: Shape) -> dict[tuple[str, ...], list[int]]:
    """Return each array's sizes, apart from those of 1, which do not change how it flattens."""
    return {path: [size for size in sizes if size != 1] for path, sizes in entries(shape)}
