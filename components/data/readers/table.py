"""A table from any source, whose cells are validated as they are read."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offbeat.components.data.columns import check_rows
from offbeat.components.data.log import format_rows
from offbeat.components.data.readers.numerals import (
    OTHER,
    decimal_mark,
    holds,
    is_number,
    matches,
    to_floats,
)
from offbeat.components.data.switch_words import FALSE, TRUE
from offbeat.components.errors import DataError
from offbeat.components.outliers import is_code

BLANK = ("", "nan", "nat", "na", "n/a", "#n/a", "null", "none")
BLANK_IN_ANY_CASE = [
    "".join(letters) for word in BLANK for letters in product(*({x, x.upper()} for x in word))
]
WORD = r"^[\pL#\[]|^\D*$"  # such as Bad, #DIV/0! or ---, which stand for a missing reading
MAX_UNIT_ROWS = 3

Columns = Iterable[tuple[str, pa.ChunkedArray]]


class Table:
    """Named Arrow columns with typed readers. Rows that are blank in every column are dropped.

    Args:
        rows: each row's number in error messages.
        points_by_default: false where 1.234 may mean 1234, as in a semicolon-separated file.

    Attributes:
        notes: what the file's reader left out.
    """

    def __init__(self, columns: Columns, rows: np.ndarray, points_by_default: bool = True) -> None:
        self._columns, self.rows, self.notes = dict(columns), rows, list[str]()
        self._cleaned: set[str] = set()
        self._numeric = self.names
        self._default_marks = {"."} if points_by_default else set()
        blank = np.flatnonzero(self.is_blank(self.names[0]))
        for name in self.names[1:]:
            if len(blank):
                cells = _blanks_to_nulls(self._columns[name].take(blank))
                blank = blank[np.asarray(cells.is_null())]
        self._drop(blank)

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def column(self, name: str) -> pa.ChunkedArray:
        """Return a column with its text trimmed, and with null for every kind of blank."""
        if name not in self._cleaned:
            self._columns[name] = _blanks_to_nulls(self._columns[name])
            self._cleaned.add(name)
        return self._columns[name]

    def head(self, rows: int) -> "Table":
        """Return the first rows, in which to try columns out cheaply."""
        columns = ((name, column[:rows]) for name, column in self._columns.items())
        return Table(columns, self.rows[:rows], bool(self._default_marks))

    def expect_numbers(self, names: Sequence[str]) -> None:
        """Take the decimal mark from these columns, and drop rows of units above their numbers."""
        self._numeric = list(names)
        has_value = np.zeros(min(MAX_UNIT_ROWS + 1, len(self.rows)), bool)
        for name in names:
            if not pa.types.is_string(self.column(name).type):
                return
            cells = self.column(name)[: len(has_value)]
            has_value |= (is_number(cells, ".") | is_number(cells, ",")) & ~_is_null(cells)
        if units := int(has_value.argmax()):
            where = format_rows(self.rows[:units])
            self.notes.append(f"There is no number in {where}, taken for units or a comment.")
            self._drop(np.arange(units))

    def is_blank(self, name: str) -> np.ndarray:
        return _is_null(self.column(name))

    def agree(self, names: Sequence[str], first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return whether each pair of rows, given by index, has the same cells in these columns."""
        same = np.ones(len(first), bool)
        for name in names if len(first) else ():
            left, right = (self._columns[name].take(rows).to_pylist() for rows in (first, second))
            same &= [str(one) == str(other) for one, other in zip(left, right, strict=True)]
        return same

    def describe_cell(self, name: str, index: int) -> str:
        cell = self.column(name)[index].as_py()
        return "is empty" if cell is None else f"holds {str(cell)[:60]!r}"

    def refuse(self, name: str, where: np.ndarray, problem: str) -> NoReturn:
        """Raise a `DataError` that names the column's first cell in the mask `where`."""
        indices = np.flatnonzero(where)
        content = self.describe_cell(name, indices[0])
        more = f" The column has {len(indices):,} such rows." if len(indices) > 1 else ""
        raise DataError(f"row {self.rows[indices[0]]}, column '{name}' {content}, {problem}{more}")

    def labels(self, name: str) -> pa.ChunkedArray:
        """Return a column as strings."""
        return self._cast(name, pa.string())

    def numbers(self, name: str) -> np.ndarray:
        """Return a column as float64, with 1 and 0 for ON and OFF, and NaN for a missing reading.

        That is a blank, a word among numbers, or a value that float32 cannot hold.
        """
        is_text = pa.types.is_string(self.column(name).type)
        values = np.asarray(self._parse(name) if is_text else self._cast(name, pa.float64()))
        limit = np.finfo(np.float32).max
        is_huge = (values > limit) | (values < -limit)
        return np.where(is_huge, np.nan, values) if is_huge.any() else values

    def flags(self, name: str, optional: np.ndarray | bool = False) -> np.ndarray:
        """Return a column as booleans. A blank counts as false if no cell is explicitly false."""
        true, false = _truth(self._cast(name, pa.string()))
        blank = self.is_blank(name)
        if (invalid := ~(true | false | blank)).any():
            self.refuse(name, invalid, "where true or false, 1 or 0 is needed.")
        if false.any() and (unknown := blank & np.logical_not(optional)).any():
            self.refuse(name, unknown, "where true or false is needed. Fill it in.")
        return true

    def _drop(self, indices: np.ndarray) -> None:
        check_rows(len(self.rows) - len(indices))
        if len(indices):
            selected = np.ones(len(self.rows), bool)
            selected[indices] = False
            self.rows = self.rows[selected]
            for name, column in self._columns.items():
                self._columns[name] = column.filter(selected)

    def _cast(self, name: str, kind: pa.DataType) -> pa.ChunkedArray:
        try:
            return self.column(name).cast(kind, safe=False)
        except pa.ArrowException:
            found = self.column(name).type
            raise DataError(
                f"column '{name}' holds {found} values, which cannot be used."
            ) from None

    def _parse(self, name: str) -> pa.ChunkedArray | np.ndarray:
        text = self.column(name)
        own_mark = self._marks[name] if name in self._marks else decimal_mark(text)
        mark = own_mark or self._assumed_mark(name)
        if mark == "." or not holds(text, ".").any():
            with suppress(pa.ArrowInvalid):  # the fast path, enough for most files
                plain = text if mark == "." else pc.replace_substring(text, mark, ".")
                return plain.cast("float64")
        is_word = matches(text, WORD)
        if (invalid := ~is_word & ~is_number(text, mark)).any():
            self.refuse(name, invalid, f"where a number such as -1234{mark}5 is needed.")
        values = np.asarray(to_floats(pc.if_else(is_word, None, text), mark))
        if not (np.isin(values, (0, 1)) | np.isnan(values) | is_code(values)).all():
            return values  # among other readings, OFF says that the sensor was
        true, false = _truth(text)
        return np.select([true, false], [1.0, 0.0], values)

    def _assumed_mark(self, name: str) -> str:
        """Infer from the other columns the decimal mark of one with only cells like 12 or 1,234."""
        text = self.column(name)
        other_marks = set(filter(None, self._marks.values())) or self._default_marks
        for mark in OTHER:
            marked = holds(text, mark)
            if marked.any() and (marked := marked & is_number(text, mark)).any():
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
        columns = ((name, self.column(name)) for name in self._numeric)
        return {name: decimal_mark(text) for name, text in columns if pa.types.is_string(text.type)}


def _is_null(column: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(column.is_null()) if column.null_count else np.zeros(len(column), bool)


def _truth(text: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the cells that spell true, and of those that spell false."""
    words = pc.utf8_lower(text)
    true, false = (np.asarray(pc.is_in(words, pa.array(spellings))) for spellings in (TRUE, FALSE))
    if not (true | false | _is_null(text)).all():
        true = true | matches(words, r"^1[.,]0*(e\+?0+)?$")  # as in 1.000e+00
        false = false | matches(words, r"^0[.,]0*(e\+?0+)?$")
    return true, false


def _blanks_to_nulls(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trim text, and replace NaN and every spelling in `BLANK` with null."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_floating(column.type):
        column = column.cast("float32") if pa.types.is_float16(column.type) else column
        blank = pc.is_nan(column)
    elif column.type in (pa.string(), pa.large_string(), pa.string_view()):
        column = pc.utf8_trim_whitespace(column.cast("string"))
        blank = pc.is_in(column, pa.array(BLANK_IN_ANY_CASE))
    else:
        return column
    return pc.if_else(blank, None, column) if pc.any(blank).as_py() else column
