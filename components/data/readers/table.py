"""A table from any source, whose cells are validated as they are read."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offbeat.components.data.columns import check_rows
from offbeat.components.data.readers.numerals import (
    OTHER,
    decimal_mark,
    holds,
    is_number,
    matches,
    to_floats,
)
from offbeat.components.errors import DataError

# Spellings used by programs, and by spreadsheets in several languages.
TRUE = ("true", "t", "yes", "y", "1", "1.0", "1,0", "wahr", "vrai", "verdadero", "vero")
FALSE = ("false", "f", "no", "n", "0", "0.0", "0,0", "falsch", "faux", "falso")
BLANK = ("", "nan", "na", "n/a", "#n/a", "null", "none")

Columns = Iterable[tuple[str, pa.ChunkedArray]]


class Table:
    """Named Arrow columns with typed readers. Rows that are blank in every column are dropped.

    Args:
        rows: each row's number in error messages.
        points_by_default: false where 1.234 may mean 1234, as in a semicolon-separated file.
    """

    def __init__(self, columns: Columns, rows: np.ndarray, points_by_default: bool = True) -> None:
        table = pa.table({name: _blanks_to_nulls(column) for name, column in columns})
        filled = np.zeros(len(rows), bool)
        for column in table.columns:
            filled |= pc.is_valid(column).to_numpy()
        check_rows(int(filled.sum()))
        self._columns = table if filled.all() else table.filter(filled)
        self.rows, self._default_marks = rows[filled], {"."} if points_by_default else set()

    def is_blank(self, name: str) -> np.ndarray:
        return np.asarray(pc.is_null(self._columns[name]))

    def refuse(self, name: str, where: np.ndarray, problem: str) -> NoReturn:
        """Raise a `DataError` that names the column's first cell in the mask `where`."""
        indices = np.flatnonzero(where)
        cell = self._columns[name][indices[0]].as_py()
        content = "is empty" if cell is None else f"holds {str(cell)[:60]!r}"
        more = f" The column has {len(indices):,} such rows." if len(indices) > 1 else ""
        raise DataError(f"row {self.rows[indices[0]]}, column '{name}' {content}, {problem}{more}")

    def require(self, name: str, optional: np.ndarray | bool = False) -> None:
        """Refuse blank cells in a column, except in the rows that `optional` marks."""
        if (blank := self.is_blank(name) & np.logical_not(optional)).any():
            fix = "Fill it in, or delete the row: with a step column, the episode is cut there."
            self.refuse(name, blank, f"where a value is needed. {fix}")

    def labels(self, name: str) -> pa.ChunkedArray:
        """Return a column as strings, refusing blank cells."""
        self.require(name)
        return self._cast(name, pa.string())

    def numbers(self, name: str) -> np.ndarray:
        """Return a column as float64, with NaN for a blank cell, and 1 and 0 for true and false."""
        is_text = pa.types.is_string(self._columns[name].type)
        values = np.asarray(self._parse(name) if is_text else self._cast(name, pa.float64()))
        if (huge := np.abs(values) > np.finfo(np.float32).max).any():
            self.refuse(name, huge, "where a finite float32 number is needed.")
        return values

    def times(self, name: str) -> np.ndarray:
        """Return a step column: numbers unchanged, and timestamps as seconds since the earliest."""
        self.require(name)
        column = self._columns[name]
        if pa.types.is_string(column.type) and holds(column[:1], "-") | holds(column[:1], ":"):
            for zone in (None, "UTC"):
                with suppress(pa.ArrowInvalid):
                    column = column.cast(pa.timestamp("ns", zone))
                    break
            if pa.types.is_string(column.type) and holds(column, ":").any():
                raise DataError(
                    f"column '{name}' holds times such as {column[0]}, and not all are of the "
                    "form 2024-12-31 23:59:00."
                )
        if not pa.types.is_temporal(column.type) or pa.types.is_time(column.type):
            return self.numbers(name)
        values = column.to_numpy()
        return np.asarray((values - values.min()) / np.timedelta64(1, "s"))

    def flags(self, name: str, optional: np.ndarray | bool = False) -> np.ndarray:
        """Return a column as booleans. A blank counts as false if no cell is explicitly false."""
        words = pc.utf8_lower(self._cast(name, pa.string()))
        true, false = (
            np.asarray(pc.is_in(words, pa.array(spellings))) for spellings in (TRUE, FALSE)
        )
        if (invalid := ~(true | false | self.is_blank(name))).any():
            true = true | matches(words, r"^1[.,]0*(e\+?0+)?$")  # as in 1.000e+00
            false = false | matches(words, r"^0[.,]0*(e\+?0+)?$")
            if (invalid := invalid & ~(true | false)).any():
                self.refuse(name, invalid, "where true or false, 1 or 0 is needed.")
        if false.any():
            self.require(name, optional)
        return true

    def _cast(self, name: str, kind: pa.DataType) -> pa.ChunkedArray:
        try:
            return self._columns[name].cast(kind, safe=False)
        except pa.ArrowException:
            found = self._columns[name].type
            raise DataError(
                f"column '{name}' holds {found} values, which cannot be used."
            ) from None

    def _parse(self, name: str) -> pa.ChunkedArray:
        text = self._columns[name]
        mark = self._marks[name] or self._assumed_mark(name)
        if not holds(text, OTHER[mark]).any():
            with suppress(pa.ArrowInvalid):  # the fast path, enough for most files
                plain = text if mark == "." else pc.replace_substring(text, mark, ".")
                return pc.if_else(pc.is_nan(floats := plain.cast("float64")), np.inf, floats)
        if (valid := is_number(text, mark)).all():
            return to_floats(text, mark)
        words = pc.utf8_lower(text)
        if pc.all(pc.is_in(words.drop_null(), pa.array(["true", "false"]))).as_py():
            return pc.equal(words, "true").cast("float64")
        return self.refuse(name, ~valid, f"where a number such as -1234{mark}5 is needed.")

    def _assumed_mark(self, name: str) -> str:
        """Infer from the other columns the decimal mark of one with only cells like 12 or 1,234."""
        text = self._columns[name]
        other_marks = set(filter(None, self._marks.values())) or self._default_marks
        for mark in OTHER:
            if (marked := holds(text, mark) & is_number(text, mark)).any():
                has_small_numbers = (~marked & ~self.is_blank(name)).any()
                if other_marks == {OTHER[mark]} and has_small_numbers and any(self._marks.values()):
                    return OTHER[mark]
                if other_marks != {mark}:
                    fix = "Save it with no thousands separator, and not with exactly 3 decimals."
                    self.refuse(name, marked, f"which may have decimals or thousands. {fix}")
                return mark
        return "."

    @cached_property
    def _marks(self) -> dict[str, str | None]:
        columns = zip(self._columns.column_names, self._columns.columns, strict=True)
        return {name: decimal_mark(text) for name, text in columns if pa.types.is_string(text.type)}


def _blanks_to_nulls(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trim text, and replace NaN and every spelling in `BLANK` with null."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_floating(column.type):
        column = column.cast("float32") if pa.types.is_float16(column.type) else column
        blank = pc.is_nan(column)
    elif column.type in (pa.string(), pa.large_string(), pa.string_view()):
        column = pc.utf8_trim_whitespace(column.cast("string"))
        blank = pc.is_in(pc.ascii_lower(column), pa.array(BLANK))
    else:
        return column
    return pc.if_else(blank, None, column) if pc.any(blank).as_py() else column
