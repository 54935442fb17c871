"""Join nested observations into one vector, and recover the shape that they had."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offbeat.components.data.columns import as_array, require_room
from offbeat.components.data.readers.arrays import column_names, load_arrays
from offbeat.components.data.readers.layout import DEFAULTS, Choice, in_array_order
from offbeat.components.data.shapes import Shape, nest, unless_vector
from offbeat.components.errors import DataError


def join_group(arrays: Mapping[str, Any], name: str) -> tuple[Any, Shape | None]:
    """Return the array `name`, or the members of the group `name` side by side, and its shape."""
    if name in arrays:
        array = as_array(name, arrays[name])
        return array, unless_vector(tuple(array.shape or ())[1:])
    members = load_arrays([(path, arrays[path]) for path in in_array_order(_members(arrays, name))])
    parts = {path: as_array(path, member) for path, member in members}
    require_room(4 * sum(part.size for part in parts.values()))
    first, *_ = parts
    for path, part in parts.items():
        if not part.ndim or part.shape[:1] != parts[first].shape[:1]:
            raise DataError(
                f"column '{path}' has shape {part.shape}, and '{first}' has {parts[first].shape}. "
                "Give each one row for each step."
            )
    flat = [part.reshape(len(part), math.prod(part.shape[1:])) for part in parts.values()]
    shapes = {path.removeprefix(f"{name}/"): part.shape[1:] for path, part in parts.items()}
    return np.hstack(flat), nest(shapes)


def shape_of_columns(
    columns: Sequence[str], arrays: Mapping[str, Any], choice: Choice
) -> Shape | None:
    """Return the shape of the one array or group that `columns` are all of, in order, if any.

    Args:
        arrays: as `load_arrays` returns them.
        choice: the setting that selected the columns, which may name a group.
    """
    origins = {column: path for path in arrays for column in column_names(path, arrays[path])}
    paths = list(dict.fromkeys(origins[column] for column in columns))
    if [column for path in paths for column in column_names(path, arrays[path])] != list(columns):
        return None
    shapes = {path: getattr(arrays[path], "shape", ())[1:] for path in paths}
    for group in [
        *([choice] if isinstance(choice, str) else choice or []),
        *DEFAULTS["observations"],
    ]:
        if set(_members(arrays, str(group))) == set(paths):
            return nest({path.removeprefix(f"{group}/"): shapes[path] for path in paths})
    return unless_vector(shapes[paths[0]]) if len(paths) == 1 else None


def _members(arrays: Mapping[str, Any], group: str) -> list[str]:
    return [path for path in arrays if path.startswith(f"{group}/")]
