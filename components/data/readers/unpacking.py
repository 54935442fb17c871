"""Rearrange other libraries' buffers into one row for each step, in time order.

Each function takes and returns arrays by name, as `load_arrays` gives them. Where it joins
sequences, it marks the last row of each with the flag `SEQUENCE_END`.
"""

import math
from collections.abc import Callable, Sequence
from itertools import count, pairwise, takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from offbeat.components.data.columns import as_array
from offbeat.components.data.readers.layout import SEQUENCE_END
from offbeat.components.data.readers.libraries import find_columns
from offbeat.components.errors import DataError

Named = dict[str, Any]


def unpack_torchrl(arrays: Named) -> Named:
    """Flatten batch dimensions, the last of which is time, and leave out padding."""
    batch = _first(arrays, "next.reward").shape
    batch = batch[:-1] if batch[-1:] == (1,) else batch
    if len(batch) < 2:
        return arrays
    sequences = list(np.arange(math.prod(batch)).reshape(-1, batch[-1]))
    if find_columns("collector.mask|mask", list(arrays)):
        mask = _first(arrays, "collector.mask|mask")
        if mask.shape in (batch, (*batch, 1)):
            is_real = mask.ravel().astype(bool)
            sequences = [rows[is_real[rows]] for rows in sequences]
    joined = _join(arrays, batch, sequences)
    if find_columns("collector.traj.ids|traj.ids", list(arrays)):
        del joined[SEQUENCE_END]  # a trajectory may go on in a later batch
    return joined


def unpack_stable_baselines3(arrays: Named) -> Named:
    """Unroll a ring of shape (steps, environments), one environment after another."""
    if not arrays.get("handle_timeout_termination", True):
        arrays.pop("timeouts", None)  # it was never filled, so `dones` includes the time limits
    if _first(arrays, "actions").ndim < 3:
        return arrays
    batch = steps, environments = _first(arrays, "actions").shape[:2]
    newest = (int(_first(arrays, "pos")) - 1) % steps if "pos" in arrays else None
    order = _oldest_first(_is_written(arrays, batch), newest)
    if arrays.get("full") and not find_columns("next.observations", list(arrays)):
        order = order[1:]  # the newest successor has overwritten the oldest observation
    return _join(arrays, batch, [order * environments + index for index in range(environments)])


def unpack_tianshou(arrays: Named) -> Named:
    """Unroll a buffer's ring, or the rings that a vector buffer keeps end to end."""
    arrays = {name.removeprefix("_meta/"): array for name, array in arrays.items()}
    batch = _first(arrays, "rew").shape[:1]
    starts = arrays.pop("_offset", [0])
    newest = arrays.pop("last_index", None)
    is_written = _is_written({n: a for n, a in arrays.items() if not n.startswith("_")}, batch)
    rings = []
    for ring, (start, stop) in enumerate(pairwise([*starts, len(is_written)])):
        place = None if newest is None else int(newest[ring]) - start
        rings.append(start + _oldest_first(is_written[start:stop], place))
    return _join(arrays, batch, rings)


def unpack_d3rlpy_1(arrays: Named) -> Named:
    """Move the rewards of a dump from before d3rlpy 1.1, which stored each a row late.

    The last row of an episode then holds only its final observation.
    """
    if "discrete_action" not in arrays or "version" in arrays:
        return arrays
    is_last = _first(arrays, "episode.terminals").ravel().astype(bool)
    is_last[-1:] = True
    moved = {
        "rewards": np.roll(_first(arrays, "rewards"), -1, axis=0).astype(float),
        "actions": _first(arrays, "actions").astype(float),
    }
    for name, values in moved.items():
        if len(values) != len(is_last):
            raise DataError(f"columns '{name}' and 'episode_terminals' differ in length.")
        values[is_last] = np.nan
    return arrays | moved


def unpack_d3rlpy_2(arrays: Named) -> Named:
    """Join the arrays that each episode has to itself. A tuple of observations becomes a group."""
    parts = takewhile(lambda part: f"observations_0_{part}" in arrays, count())
    stored = {f"observations/{part}": f"observations_{{}}_{part}" for part in parts}
    stored = stored or {"observations": "observations_{}"}
    stored |= {name: f"{name}_{{}}" for name in ("actions", "rewards", "terminated")}
    episodes = range(int(_first(arrays, "num.episodes")))
    try:
        pieces = {
            name: [as_array(name, arrays[pattern.format(episode)]) for episode in episodes]
            for name, pattern in stored.items()
        }
        terminated = np.array(pieces.pop("terminated"), bool).ravel()
        lengths = np.array([[len(piece) for piece in column] for column in pieces.values()])
        joined = {name: np.concatenate(column) for name, column in pieces.items()}
    except KeyError as error:
        raise DataError(f"it has d3rlpy's layout, but lacks the array {error}.") from None
    except (ValueError, TypeError) as error:
        raise DataError(f"it has d3rlpy's layout, but its episodes differ ({error}).") from None
    if len(unequal := np.flatnonzero((lengths != lengths[0]).any(0))):
        raise DataError(f"the arrays of d3rlpy's episode {unequal[0]} differ in length.")
    is_last = _last_rows(lengths[0])
    flags = {"terminated": is_last & terminated.repeat(lengths[0]), SEQUENCE_END: is_last}
    return joined | flags | {"num_episodes": arrays["num_episodes"]}


UNPACKERS: dict[str, Callable[[Named], Named]] = {
    "TorchRL": unpack_torchrl,
    "Stable Baselines3": unpack_stable_baselines3,
    "Tianshou": unpack_tianshou,
    "d3rlpy 1": unpack_d3rlpy_1,
    "d3rlpy 2": unpack_d3rlpy_2,
}


def _first(arrays: Named, names: str) -> np.ndarray:
    """Return the first array that a name from the table of libraries covers."""
    name = find_columns(names, list(arrays))[0]
    return np.asarray(as_array(name, arrays[name]))


def _per_step(arrays: Named, batch: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Return the arrays that have an entry for each step of the batch."""
    readable = {
        name: np.asarray(array)
        for name, array in arrays.items()
        if isinstance(array, np.ndarray | pa.ChunkedArray)
    }
    return {name: array for name, array in readable.items() if array.shape[: len(batch)] == batch}


def _is_written(arrays: Named, batch: tuple[int, ...]) -> np.ndarray:
    """Return a mask of a ring's slots that hold anything but the zeros that it was made with."""
    is_written = np.zeros(batch[:1], bool)
    for array in _per_step(arrays, batch).values():
        if array.dtype.kind in "biuf":
            is_written |= array.any(axis=tuple(range(1, array.ndim)))
    return is_written


def _oldest_first(is_written: np.ndarray, newest: int | None) -> np.ndarray:
    """Return the slots of a ring that are in use, in the order in which they were written."""
    if not is_written.any():
        return np.arange(0)
    used = int(np.flatnonzero(is_written)[-1]) + 1
    if newest is None:
        return np.arange(used)
    return np.roll(np.arange(max(used, min(newest + 1, len(is_written)))), -(newest + 1))


def _join(arrays: Named, batch: tuple[int, ...], sequences: Sequence[np.ndarray]) -> Named:
    """Put sequences end to end. Each lists its steps by their places in the flattened batch."""
    rows = np.concatenate([np.arange(0), *sequences])
    joined = {
        name: array.reshape(math.prod(batch), *array.shape[len(batch) :])[rows]
        for name, array in _per_step(arrays, batch).items()
    }
    return arrays | joined | {SEQUENCE_END: _last_rows([len(steps) for steps in sequences])}


def _last_rows(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return a mask of the last row of each of several sequences, end to end."""
    return np.isin(np.arange(1, sum(lengths) + 1), np.cumsum(lengths))
