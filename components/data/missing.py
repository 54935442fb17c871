"""Reporting the readings that a log lacks, and refusing a log that lacks too many."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from offbeat.components.data.log import NAMED, MissingCells, format_rows
from offbeat.components.errors import DataError

MISSING = "missing value"  # why a row is dropped
MAX_LOST_SHARE = 0.3  # of the rows
FEW_STEPS = 6  # a short log may lose so many, up to half of it


def describe_missing(missing: Sequence[MissingCells], lost: int, rows: int) -> Iterator[str]:
    """Yield a note on each column with missing cells, which cost `lost` of `rows` steps."""
    columns: dict[str, MissingCells] = {}
    for cells in missing:
        first = columns.get(cells.column, replace(cells, count=0))
        columns[cells.column] = replace(first, count=first.count + cells.count)
    worst = sorted(columns.values(), key=lambda cells: -cells.count)
    if lost > max(MAX_LOST_SHARE * rows, min(FEW_STEPS, rows / 2)):
        raise DataError(
            f"column {_describe(worst[0])}. Cutting the episodes at missing readings would lose "
            f"{lost:,} of {rows:,} steps. Fill them in, or leave that column out of data.columns."
        )
    for cells in worst[:NAMED]:
        yield f"Column {_describe(cells)}. Episodes are cut there."
    if len(worst) > NAMED:
        yield f"{len(worst) - NAMED:,} more columns lack readings."


def _describe(cells: MissingCells) -> str:
    count = f"{cells.count:,} readings" if cells.count > 1 else "a reading"
    return f"'{cells.column}' lacks {count}: {format_rows([cells.row])} {cells.content}"
