"""Named arrays as a table: a dictionary, a data frame, or an NPZ, HDF5 or Parquet file's."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offbeat.components.data.columns import check_rows, require_room
from offbeat.components.data.layout import Layout, Roles, in_use
from offbeat.components.data.table import Table
from offbeat.components.errors import DataError


def read_arrays(arrays: Iterable[tuple[Any, Any]], layout: Layout) -> tuple[Table, Roles]:
    """An array of vectors becomes the columns name_0, name_1 and so on. Rows count from 0."""
    arrays = list(arrays)
    require_room(4 * sum(getattr(array, "nbytes", 0) for _, array in arrays))
    named = [part for name, array in arrays for part in _split(str(name).strip(), array)]
    roles = layout.resolve([name for name, _ in named])
    columns, (first, *_) = dict(named), in_use(roles)
    rows = len(columns[first])
    check_rows(rows)
    for name in in_use(roles):
        if len(columns[name]) != rows:
            raise DataError(
                f"column '{name}' has {len(columns[name]):,} rows, and '{first}' has {rows:,}."
            )
    used = ((name, _to_arrow(name, columns[name])) for name in in_use(roles))
    return Table(used, np.arange(rows)), roles


def _split(name: str, array: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(array, pa.ChunkedArray) and not _is_list(array.type):
        yield name, array
        return
    try:
        values = _vectors(array)
    except (ValueError, TypeError, RuntimeError):
        values = np.array(list(array), dtype=object)  # an error only if the column is used
    if values.ndim == 1 or values.shape[1:] == (1,):
        yield name, values.reshape(-1)
    elif values.ndim == 2:
        yield from ((f"{name}_{place}", column) for place, column in enumerate(values.T))


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _vectors(array: Any) -> np.ndarray:
    if isinstance(array, pa.ChunkedArray):
        if array.null_count or len(pc.unique(pc.list_value_length(array))) > 1:
            raise ValueError("ragged")
        return np.asarray(pc.list_flatten(array)).reshape(len(array), -1)
    values = np.asarray(array)
    holds_vectors = values.dtype == object and values.ndim == 1 and np.ndim(values[:1].tolist()) > 1
    return np.array(values.tolist()) if holds_vectors else values


def _to_arrow(name: str, column: Any) -> pa.ChunkedArray:
    if isinstance(column, pa.ChunkedArray):
        return column
    try:
        native = column.astype(column.dtype.newbyteorder("="), copy=False)
        return pa.chunked_array([pa.array(native, from_pandas=True)])
    except pa.ArrowException as error:
        raise DataError(f"column '{name}' does not hold values of one kind ({error}).") from None
