"""The shape in which a source gave its observations, before they were flattened."""

from collections.abc import Mapping
from typing import Any, TypeAlias

# One array's shape without the rows: () for a single number, (4, 3) for four stacked readings.
# Or a dictionary of these, perhaps nested, in the order in which its entries are joined. Each
# array is flattened in C order.
Shape: TypeAlias = tuple[int, ...] | dict[str, "Shape"]


def unless_vector(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return one step's shape, or None for a vector, which flattening does not change."""
    return None if len(shape) == 1 else shape


def nest(shapes: Mapping[str, tuple[int, ...]]) -> Shape:
    """Turn the shapes of arrays, named by their paths, into nested dictionaries.

    Example:
        >>> nest({"arm/angles": (7,), "arm/grip": (), "goal": (3,)})
        {'arm': {'angles': (7,), 'grip': ()}, 'goal': (3,)}
    """
    root: dict[str, Any] = {}
    for path, shape in shapes.items():
        *groups, name = path.split("/")
        parent = root
        for group in groups:
            parent = parent.setdefault(group, {})
        parent[name] = shape
    return root
