"""Validate D4RL's columns, and convert them to standard types and shapes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from offbeat.components.errors import DataError, NoRowsError
from offbeat.components.free_memory import free_memory, require_memory

MAX_ROWS = 100_000_000
BLOCK_ROWS = 65_536  # working in blocks keeps temporary arrays small

VECTORS = ("observations", "actions", "next_observations")
FLAGS = ("terminals", "timeouts")
COLUMNS = (*VECTORS, "rewards", *FLAGS)

Columns = dict[str, np.ndarray]

NO_PICKLES = "it is a Python object and not an array. Offbeat never loads a pickled one."


def read_columns(table: Mapping[str, Any]) -> Columns:
    """Return validated copies of the columns of a dictionary or an open HDF5 file.

    Observations and actions of any shape become float32 [N, size], rewards float32 [N] and flags
    bool [N].
    """
    stored = {name: as_array(name, table[name]) for name in COLUMNS if name in table}
    _check_presence(stored, table)
    _check_shapes(stored)
    require_room(3 * 4 * sum(int(np.prod(column.shape)) for column in stored.values()))
    return {name: _read(name, column) for name, column in stored.items()}


def check_rows(rows: int) -> None:
    """Refuse a dataset that is empty or has more than `MAX_ROWS` rows."""
    if not 0 < rows <= MAX_ROWS:
        kind = DataError if rows else NoRowsError
        raise kind(f"it has {rows:,} rows, and Offbeat takes 1 to {MAX_ROWS:,}.")


def require_room(needed: int) -> None:
    """Refuse to load data that needs more bytes of memory than are free."""
    require_memory(
        needed, free_memory(), what="Loading the data", fix="Use fewer rows or a larger machine."
    )


def as_array(name: str, column: Any) -> Any:
    """Return a column as a numeric array. Arrays and HDF5 datasets are not copied or read."""
    if not isinstance(getattr(column, "dtype", None), np.dtype):
        try:
            column = np.asarray(column)
        except (ValueError, TypeError, RuntimeError) as error:
            raise DataError(f"column '{name}' is not an array of numbers ({error})") from None
    if column.dtype == object and not column.ndim:
        raise DataError(f"column '{name}' cannot be used: {NO_PICKLES}")
    if column.dtype.kind not in "biuf":
        raise DataError(f"column '{name}' holds {column.dtype} values, where numbers are needed.")
    return column


def _check_presence(stored: Mapping[str, Any], table: Mapping[str, Any]) -> None:
    for name in ("observations", "actions", "rewards", "terminals"):
        if name not in stored:
            found = ", ".join(map(str, table)) or "none"
            raise DataError(f"column '{name}' is missing. The columns are: {found}.")
    if "timeouts" not in stored and "next_observations" not in stored:
        raise DataError(
            "column 'timeouts' is missing, and without it or 'next_observations' the ends of "
            "episodes cannot be told. Add it, all false if no episode ended by a time limit."
        )


def _check_shapes(stored: Mapping[str, Any]) -> None:
    for name, column in stored.items():
        shape: tuple[int, ...] = tuple(column.shape or [])
        if name in VECTORS and not (shape and all(shape[1:])):
            raise DataError(f"column '{name}' has shape {shape}, where (rows, size) is needed.")
        if name not in VECTORS and not (shape and shape[1:] in ((), (1,))):
            raise DataError(f"column '{name}' has shape {shape}, where (rows,) is needed.")
        expected = stored["observations"].shape
        if shape[0] != expected[0] or (name == "next_observations" and shape != expected):
            raise DataError(
                f"column '{name}' has shape {shape}, which does not go with the shape "
                f"{expected} of 'observations'."
            )
    check_rows(stored["observations"].shape[0])


def _read(name: str, column: Any) -> np.ndarray:
    is_flag = name in FLAGS
    values = np.empty(column.shape, dtype=bool if is_flag else np.float32)
    for start in range(0, len(values), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        block = np.asarray(column[rows])
        with np.errstate(over="ignore"):  # what overflows float32 is refused just below
            values[rows] = block
        invalid = (block != 0) & (block != 1) if is_flag else ~np.isfinite(values[rows])
        if invalid.any():
            index = tuple(np.argwhere(invalid)[0])
            expected = "0 or 1" if is_flag else "a finite float32 number"
            raise DataError(
                f"column '{name}' holds {block[index]} at row {start + index[0]}, "
                f"where {expected} is needed."
            )
    return values.reshape(len(values), -1) if name in VECTORS else values.reshape(-1)
