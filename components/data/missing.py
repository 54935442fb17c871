"""Reporting the readings that a log lacks, and refusing a log that lacks too many."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from offbeat.components.data.log import NAMED, MissingCells, format_rows
from offbeat.components.errors import DataError, NoRowsError

MISSING = "missing value"  # why a row is dropped
MAX_LOST_SHARE = 0.3  # of the rows
FEW_STEPS = 6  # a short log may lose so many, up to half of it


def describe_missing(missing: Sequence[MissingCells], lost: int, rows: int) -> Iterator[str]:
    """Yield a note on each column with missing cells, which cost `lost` of `rows` steps."""
    if lost > max(MAX_LOST_SHARE * rows, min(FEW_STEPS, rows / 2)):
        raise too_many_missing(missing, lost, rows)
    worst = _by_column(missing)
    for cells in worst[:NAMED]:
        yield f"Column {_describe(cells)}. Episodes are cut there."
    if len(worst) > NAMED:
        yield f"{len(worst) - NAMED:,} more columns lack readings."


def too_many_missing(missing: Sequence[MissingCells], lost: int, rows: int) -> NoRowsError:
    return NoRowsError(
        f"column {_describe(_by_column(missing)[0])}. Cutting the episodes at missing readings "
        f"would lose {lost:,} of {rows:,} steps. Fill them in, or leave that column out of "
        "data.columns.",
        rows,
    )


def refuse_lost_terminations(missing: Sequence[MissingCells], lost: int, terminations: int) -> None:
    """Refuse a log whose sensors fail as its episodes terminate, which would hide the danger."""
    if lost > MAX_LOST_SHARE * terminations:
        worst = _by_column(missing)[0]
        raise DataError(
            f"column {_describe(worst)}. {lost:,} of the {terminations:,} terminations would be "
            "lost with such rows. Fill them in, or flag the rows before."
        )


def _by_column(missing: Sequence[MissingCells]) -> list[MissingCells]:
    """Add up each column's cells over all files, and put the worst column first."""
    columns: dict[str, MissingCells] = {}
    for cells in missing:
        first = columns.get(cells.column, replace(cells, count=0))
        columns[cells.column] = replace(first, count=first.count + cells.count)
    return sorted(columns.values(), key=lambda cells: -cells.count)


def _describe(cells: MissingCells) -> str:
    count = f"{cells.count:,} readings" if cells.count > 1 else "a reading"
    return f"'{cells.column}' lacks {count}: {format_rows([cells.row])} {cells.content}"
