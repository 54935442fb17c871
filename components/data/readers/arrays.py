"""Read named arrays as a table: a dictionary, a data frame, or an NPZ, HDF5 or Parquet file."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from offbeat.components.data.columns import check_rows, require_room
from offbeat.components.data.readers.layout import Layout, Roles, in_use
from offbeat.components.data.readers.table import Table
from offbeat.components.errors import DataError


def read_arrays(arrays: Iterable[tuple[Any, Any]], layout: Layout) -> tuple[Table, Roles]:
    """Return the arrays that `layout` uses as a table, and the columns of each role.

    An array of vectors becomes the columns name_0, name_1 and so on. Rows count from 0.
    """
    arrays = list(arrays)
    require_room(4 * sum(_bytes_as_floats(array) for _, array in arrays))
    named = [part for name, array in arrays for part in _split(str(name).strip(), array)]
    roles = layout.resolve([name for name, _ in named])
    columns, (first, *_) = dict(named), in_use(roles)
    for name in in_use(roles):
        if isinstance(error := columns[name], ValueError):
            raise DataError(f"column '{name}' cannot be used: {error}")
    rows = len(columns[first])
    check_rows(rows)
    for name in in_use(roles):
        if len(columns[name]) != rows:
            raise DataError(
                f"column '{name}' has {len(columns[name]):,} rows, and '{first}' has {rows:,}."
            )
    used = ((name, _to_arrow(name, columns[name])) for name in in_use(roles))
    return Table(used, np.arange(rows)), roles


def _bytes_as_floats(array: Any) -> int:
    """Return an array's size in bytes, counting at least a float32 for each element."""
    return max(getattr(array, "nbytes", 0), 4 * math.prod(getattr(array, "shape", None) or [0]))


def _split(name: str, array: Any) -> Iterator[tuple[str, Any]]:
    """Yield an array's named columns, or an error that is raised only if the column is used."""
    try:
        values = _as_vectors(_as_array(array))
    except (ValueError, TypeError, RuntimeError, pa.ArrowException) as error:
        yield name, ValueError(error)
        return
    if isinstance(values, pa.ChunkedArray) or values.ndim == 1:
        yield name, values
    elif values.ndim != 2:
        yield name, ValueError(f"it has shape {values.shape}. Give it one row for each step.")
    elif values.shape[1] == 1:
        yield name, values[:, 0]
    else:
        yield from ((f"{name}_{index}", column) for index, column in enumerate(values.T))


def _as_array(array: Any) -> Any:
    """Convert to a NumPy array, or to an Arrow array if there may be nulls or lists."""
    if isinstance(array, pa.ChunkedArray):
        return array
    if isinstance(array, np.ma.MaskedArray):
        return np.ma.filled(array.astype(float), np.nan)
    if not isinstance(array, list | tuple):
        array = np.asarray(array.detach().cpu() if isinstance(array, torch.Tensor) else array)
        if array.dtype != object or array.ndim != 1:
            return array
    return pa.chunked_array([pa.array(array, from_pandas=True)])


def _as_vectors(array: Any) -> Any:
    """Convert a column of lists to a matrix, with NaN where a list is missing."""
    if not isinstance(
        getattr(array, "type", None), pa.ListType | pa.LargeListType | pa.FixedSizeListType
    ):
        return array
    present = np.flatnonzero(pc.is_valid(array))
    lengths = np.asarray(pc.list_value_length(array).drop_null())
    if len(ragged := np.flatnonzero(lengths != lengths[:1])):
        raise ValueError(
            f"row {present[ragged[0]]} has {lengths[ragged[0]]} values, and not {lengths[0]}."
        )
    vectors = np.asarray(pc.list_flatten(array)).reshape(len(present), -1)
    if len(present) == len(array):
        return vectors
    filled = np.full((len(array), vectors.shape[1]), np.nan)
    filled[present] = vectors
    return filled


def _to_arrow(name: str, column: Any) -> pa.ChunkedArray:
    if isinstance(column, pa.ChunkedArray):
        return column
    try:
        native = column.astype(column.dtype.newbyteorder("="), copy=False)
        return pa.chunked_array([pa.array(native, from_pandas=True)])
    except pa.ArrowException as error:
        raise DataError(f"column '{name}' does not hold values of one kind ({error}).") from None
