"""Read named arrays as a table: a dictionary, a data frame, or an NPZ, HDF5 or Parquet file."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from offbeat.components.data.columns import NO_PICKLES, check_rows, require_room
from offbeat.components.data.readers.layout import MAX_COLUMNS, Layout, Roles, in_use
from offbeat.components.data.readers.table import Table
from offbeat.components.errors import DataError

MAX_IGNORED_WIDTH = 256  # wider arrays with no role, such as images, stay out of the table


def read_arrays(arrays: Iterable[tuple[Any, Any]], layout: Layout) -> tuple[Table, Roles]:
    """Return the arrays as a table, and the columns of each role.

    An array of vectors or matrices becomes the columns name_0, name_1 and so on. Rows count from 0.
    A column with no role is left out if it cannot be read, or has another length.
    """
    split = [list(_split(name, array)) for name, array in load_arrays(arrays)]
    named = [column for columns in split for column in columns]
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
    narrow = {name for parts in split if len(parts) <= MAX_IGNORED_WIDTH for name, _ in parts}

    def readable() -> Iterator[tuple[str, pa.ChunkedArray]]:
        yield from ((name, _to_arrow(name, columns[name])) for name in in_use(roles))
        for name in filter(narrow.__contains__, roles["ignored"]):
            if not isinstance(columns[name], ValueError) and len(columns[name]) == rows:
                with suppress(DataError):
                    yield name, _to_arrow(name, columns[name])

    return Table(readable(), np.arange(rows)), roles


def load_arrays(arrays: Iterable[tuple[Any, Any]]) -> list[tuple[str, Any]]:
    """Convert each array to NumPy, or to Arrow if it has one value a row and may have nulls.

    One that cannot be converted becomes a `ValueError`, to be raised only if it is used.
    """
    arrays, loaded = list(arrays), []
    require_room(4 * sum(_bytes_as_floats(array) for _, array in arrays))
    for name, array in arrays:
        try:
            values = array if isinstance(array, ValueError) else _as_vectors(_as_array(array))
        except (ValueError, TypeError, RuntimeError, pa.ArrowException) as error:
            values = ValueError(error)
        loaded.append((str(name).strip(), values))
    return loaded


def column_names(name: str, array: Any) -> list[str]:
    """Return the names of the columns that a loaded array becomes."""
    width = math.prod(getattr(array, "shape", ())[1:])
    return [f"{name}_{index}" for index in range(width)] if 1 < width <= MAX_COLUMNS else [name]


def _bytes_as_floats(array: Any) -> int:
    """Return an array's size in bytes, counting at least a float32 for each element."""
    return max(getattr(array, "nbytes", 0), 4 * math.prod(getattr(array, "shape", None) or [0]))


def _split(name: str, array: Any) -> Iterator[tuple[str, Any]]:
    """Yield a loaded array's columns, or an error that is raised only if the column is used."""
    if not isinstance(array, np.ndarray) or array.ndim == 1:
        yield name, array
    elif array.dtype == object and not array.ndim:
        yield name, ValueError(NO_PICKLES)
    elif not array.ndim:
        yield name, ValueError("it has shape (). Give it one row for each step.")
    elif not 0 < (width := math.prod(array.shape[1:])) <= MAX_COLUMNS:
        yield name, ValueError(f"it has {width:,} values a row, and the limit is {MAX_COLUMNS:,}.")
    else:
        yield from zip(column_names(name, array), array.reshape(len(array), width).T, strict=True)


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
    first = next(iter(array), None)
    if isinstance(first, torch.Tensor) or getattr(first, "ndim", 0) > 1:  # Arrow takes neither
        return np.stack([_as_array(row) for row in array])
    return pa.chunked_array([pa.array(array, from_pandas=True)])


def _as_vectors(array: Any) -> Any:
    """Convert a column of lists, perhaps nested, to one array, with NaN where a list is missing."""
    kind = getattr(array, "type", None)
    if isinstance(kind, pa.FixedShapeTensorType):
        return array.combine_chunks().to_numpy_ndarray()
    if not isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return array
    present = np.flatnonzero(pc.is_valid(array))
    lengths = np.asarray(pc.list_value_length(array).drop_null())
    if len(ragged := np.flatnonzero(lengths != lengths[:1])):
        raise ValueError(
            f"row {present[ragged[0]]} has {lengths[ragged[0]]} values, and not {lengths[0]}."
        )
    values = np.asarray(_as_vectors(pc.list_flatten(array)))
    vectors = values.reshape(len(present), -1, *values.shape[1:])
    if len(present) == len(array):
        return vectors
    filled = np.full((len(array), *vectors.shape[1:]), np.nan)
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
