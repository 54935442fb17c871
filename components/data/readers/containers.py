"""List the arrays in a dictionary, a TensorDict, a replay buffer or a data frame, by name."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from tensordict import TensorDictBase
from torchrl.data import ReplayBuffer

from offbeat.components.data.readers.libraries import recognise
from offbeat.components.errors import DataError

Arrays = list[tuple[str, Any]]  # not a dictionary, since a data frame may repeat a name


def is_data_frame(source: Any) -> bool:
    """Return whether `source` is a pandas frame, or a table that Arrow can read."""
    kind = type(source)  # some containers make up attributes on demand
    return hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "reset_index")


def named_arrays(source: Any) -> Arrays:
    """Return the arrays in `source`, unread. A nested one is named by its path: `obs/goal`."""
    if isinstance(source, ReplayBuffer):
        if not len(source):
            raise DataError("the replay buffer is empty.")
        source = source[:]
    if isinstance(source, TensorDictBase) and "time" in source.names:
        time = source.names.index("time")
        source = source.permute(*(dim for dim in range(source.ndim) if dim != time), time)
    if is_data_frame(source):
        return [leaf for name, column in _frame_columns(source) for leaf in _leaves(name, column)]
    if _is_group(source):
        return list(_leaves("", source))
    # Other libraries' buffers keep their arrays as attributes.
    attributes = list(_leaves("", getattr(source, "__dict__", {})))
    if recognise([name for name, _ in attributes]):
        return attributes
    raise DataError(f"a {type(source).__name__} has no named columns. Give a dictionary of arrays.")


def _frame_columns(frame: Any) -> Arrays:
    if hasattr(frame, "reset_index"):  # pandas, whose index may hold the episode and the step
        if frame.index.name is None and frame.index.dtype.kind == "M":
            frame = frame.rename_axis("index")  # of times
        levels = [name for name in frame.index.names if name and name not in frame.columns]
        return [(str(name).strip(), column) for name, column in frame.reset_index(levels).items()]
    table = pa.table(frame)
    return list(zip(map(str.strip, table.column_names), table.columns, strict=True))


def _is_group(value: Any) -> bool:
    """Return whether `value` holds arrays by name. Tianshou's `Batch` does, and is no `Mapping`."""
    kind = type(value)
    return isinstance(value, Mapping) or (hasattr(kind, "keys") and not hasattr(kind, "dtype"))


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    value = _dictionaries_to_struct(value)
    if isinstance(value, pa.ChunkedArray) and pa.types.is_struct(value.type):
        value = dict(zip(value.type.names, value.flatten(), strict=True))
    if not _is_group(value):
        yield path, value
        return
    for key in value.keys():  # noqa: SIM118, since a TensorDict iterates over its rows
        name = "/".join(map(str, key)) if isinstance(key, tuple) else str(key).strip()
        try:
            member = value[key]
        except (ValueError, KeyError):  # a pickled array or a broken link, which may not be needed
            member = None
        yield from _leaves(f"{path}/{name}" if path else name, member)


def _dictionaries_to_struct(column: Any) -> Any:
    """Convert a column with a dictionary in each row to Arrow. Return any other unchanged."""
    if isinstance(column, pa.StructArray):
        return pa.chunked_array([column])
    holds_objects = getattr(column, "dtype", None) == np.dtype(object) and column.ndim == 1
    is_sequence = holds_objects or isinstance(column, list | tuple)
    if not (is_sequence and isinstance(next(iter(column), None), Mapping)):
        return column
    try:
        return pa.chunked_array([pa.array(column, from_pandas=True)])
    except (ValueError, TypeError, pa.ArrowException):
        return column
