"""Read, compare and describe the `Shape` of a policy's input. None of this needs PyTorch."""

import math
from collections.abc import Iterator
from typing import Any

from offbeat.components.data.shapes import Shape

KeyPath = tuple[str, ...]  # the keys that lead to an entry of a nested dictionary


def entries(shape: Shape, path: KeyPath = ()) -> Iterator[tuple[KeyPath, tuple[int, ...]]]:
    """Yield the keys and the shape of each array, in the order in which they are joined.

    Example:
        >>> list(entries({"arm": {"angles": (2,)}, "load": ()}))
        [(('arm', 'angles'), (2,)), (('load',), ())]
    """
    if isinstance(shape, dict):
        for key, inner in shape.items():
            yield from entries(inner, (*path, key))
    else:
        yield path, shape


def flat_size(shape: Shape) -> int:
    """Return the length of the vector that an observation of this shape is flattened to."""
    return sum(math.prod(sizes) for _, sizes in entries(shape))


def entry_name(path: KeyPath) -> str:
    return ".".join(map(str, path))


def describe_shape(shape: Shape) -> str:
    """Return a shape in words, for a message.

    Example:
        >>> describe_shape({"arm": {"angles": (2,)}, "load": ()})
        'a dictionary of arm.angles (2,), load ()'
    """
    if isinstance(shape, dict):
        listed = (f"{entry_name(path)} {sizes}" for path, sizes in entries(shape))
        return f"a dictionary of {', '.join(listed)}"
    return f"an array of shape {shape}" if shape else "a single number"


def with_tuples(shape: Any) -> Any:
    """Return a shape whose sizes are tuples, where JSON or a caller gave lists. None stays None."""
    if isinstance(shape, dict):
        return {key: with_tuples(inner) for key, inner in shape.items()}
    return None if shape is None else tuple(map(int, shape))
