"""List what each column of a table holds, and guess its role, for a user to correct."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from offbeat.components.data.log import quote
from offbeat.components.data.readers import file_lists
from offbeat.components.data.readers.arrays import read_arrays
from offbeat.components.data.readers.containers import named_arrays
from offbeat.components.data.readers.csv_file import read_csv
from offbeat.components.data.readers.hdf5 import arrays_in, open_hdf5
from offbeat.components.data.readers.layout import DEFAULTS, MAX_COLUMNS, Layout, Roles
from offbeat.components.data.readers.npz import read_npz
from offbeat.components.data.readers.parquet import read_parquet
from offbeat.components.data.readers.recordings import TIME_NAME
from offbeat.components.data.readers.table import Table
from offbeat.components.data.readers.times import has_clock, has_dates
from offbeat.components.data.readers.workbook import WORKBOOKS, read_workbook
from offbeat.components.errors import DataError

SURVEYED_ROWS = 100_000
ACTION_WORDS = re.compile(
    r"(?i)act(ion|uator)|valve|command|cmd|control|heater|dose|damper|output|^(u|q|op|mv)_?\d*$"
)
EPISODE_WORDS = re.compile(r"(?i)episode|batch|run|traj|trial|patient|unit|(^|[\W_])id$")


@dataclass(frozen=True)
class ColumnSurvey:
    """What one column holds, and the role that this and its name suggest, if any."""

    name: str
    content: str
    role: str | None = None


class _EveryColumn(Layout):
    """Has a reader keep the columns, without asking for their roles."""

    def resolve(self, header: Sequence[str]) -> Roles:
        names = [name for name, count in Counter(header).items() if name and count == 1]
        return {"observations": names[:1], "ignored": names[1:MAX_COLUMNS]}


def survey(source: Any) -> list[ColumnSurvey]:
    """Describe the columns of a file, or of the first of several."""
    table = _read(file_lists.find_files(source)[0]).head(SURVEYED_ROWS)
    table.expect_numbers(table.names)
    return [_survey_column(table, name) for name in table.names]


def suggest_settings(columns: Sequence[ColumnSurvey], given: Sequence[str]) -> Iterator[str]:
    """Yield the settings that the guesses make, quoted for a shell, besides those `given`."""
    for role in DEFAULTS:
        names = [quote(column.name) for column in columns if column.role == role]
        is_open = not any(text.startswith(f"data.columns.{role}=") for text in given)
        if is_open and (names or role in ("episode", "observations", "actions")):
            if role in ("observations", "actions"):
                names = names or ["NAME"]
            else:
                names = names[: 2 if role == "step" and _has_date_and_time(columns) else 1]
            if names or not any(column.role == "step" for column in columns):
                yield _for_shell(f"data.columns.{role}=[{','.join(names)}]")


def _for_shell(setting: str) -> str:
    """Prefer double quotes, inside which a name's own single ones stay readable."""
    return shlex.quote(setting) if re.search(r'["$`\\!]', setting) else f'"{setting}"'


def _has_date_and_time(columns: Sequence[ColumnSurvey]) -> bool:
    kinds = [column.content.partition(",")[0] for column in columns if column.role == "step"]
    return sorted(kinds[:2]) == ["dates", "times of day"]


def _read(path: Path) -> Table:
    suffix, layout = file_lists.suffix_of(path), _EveryColumn()
    if suffix in file_lists.TEXT:
        return read_csv(path, layout)[0]
    if suffix in WORKBOOKS:
        return next(read_workbook(path, layout))[1]
    if suffix in (*file_lists.PARQUET, ".npz"):
        arrays = read_npz(path) if suffix == ".npz" else read_parquet(path)
        return read_arrays(named_arrays(arrays), layout)[0]
    with open_hdf5(path) as file:
        return read_arrays(named_arrays(arrays_in(file)), layout)[0]


def _survey_column(table: Table, name: str) -> ColumnSurvey:
    column = table.column(name)
    if column.null_count == len(column):
        return ColumnSurvey(name, "empty")
    first = column.drop_null()[0].as_py()
    dates, clock = has_dates(column), has_clock(column) or hasattr(first, "hour")
    if dates or clock:
        kind = "dates and times" if dates and clock else "dates" if dates else "times of day"
        return ColumnSurvey(name, f"{kind}, from {first}", "step")
    try:
        values = table.numbers(name)
    except DataError:
        values = np.full(len(column), np.nan)
    if 2 * (known := ~np.isnan(values)).sum() < len(column) - column.null_count:
        count = len(pc.unique(table.labels(name)))
        is_label = 1 < count <= len(column) / 2 and EPISODE_WORDS.search(name)
        content = f"text, {count:,} different, such as {str(first)[:30]!r}"
        return ColumnSurvey(name, content, "episode" if is_label else None)
    content, role = _survey_numbers(name, values[known])
    lacking = f"; {(~known).sum():,} missing" if not known.all() else ""
    return ColumnSurvey(name, content + lacking, role if known.mean() > 0.9 else None)


def _survey_numbers(name: str, values: np.ndarray) -> tuple[str, str | None]:
    low, high, count = values.min(), values.max(), len(np.unique(values))
    if count == 1:
        return f"always {low:g}", None
    strides = np.diff(values)
    usual = np.median(strides)
    is_even = usual > 0 and np.mean(np.abs(strides - usual) < usual / 2) > 0.9
    if is_even and (TIME_NAME.fullmatch(name) or np.mean(strides == usual) > 0.9):
        return f"rises by {usual:g} a row, from {low:g} to {high:g}", "step"
    content = f"{low:g} or {high:g}" if count == 2 else f"{low:g} to {high:g}, {count:,} different"
    for role in ("reward", "terminated", "truncated"):
        if name.lower() in DEFAULTS[role]:
            return content, role
    if EPISODE_WORDS.search(name) and (values == values.round()).all() and count > 2:
        return content, "episode"
    return content, "actions" if ACTION_WORDS.search(name) else "observations"
