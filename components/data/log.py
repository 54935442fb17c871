"""`Log`, which every reader returns, and helpers that list rows in messages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from offbeat.components.data.columns import Columns
from offbeat.components.data.shapes import Shape

NAMED = 8  # items that a message lists before "and N more"
FILE_ROWS = 10**9  # among several files, a row's number grows by this with each file


@dataclass(frozen=True)
class MissingCells:
    """The cells of one column that lack a reading."""

    column: str
    count: int
    row: int  # of the first
    content: str  # of the first, such as "is empty" or "holds -9999"


@dataclass
class Log:
    """Rows in episode order under D4RL's column names, with the reader's notes.

    A reader may add three columns. `rows` holds each row's number in its source. `observed` marks
    the rows with a known next observation, where the flags do not imply it. `episode` numbers
    trajectories that continue past a terminal row.
    """

    columns: Columns
    observation_names: list[str] | None = None
    action_names: list[str] | None = None
    dropped: dict[str, int] = field(default_factory=dict)  # counts of dropped rows, by reason
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # questions about the columns' roles
    missing: list[MissingCells] = field(default_factory=list)
    spoiled_steps: int = 0  # the transitions that the missing cells cost
    reward_name: str = "rewards"
    # A mask of each episode's true last step. `timeouts` also marks the cuts at missing steps.
    last_steps: np.ndarray | None = None
    observation_shape: Shape | None = None  # None for a vector, or a table's columns
    action_shape: tuple[int, ...] | None = None  # likewise


def format_rows(rows: Sequence[int] | np.ndarray, count: int | None = None) -> str:
    """Format row numbers for a message, as in "rows 3, 7" or "row 3 of file 2"."""
    places = (divmod(int(row), FILE_ROWS) for row in rows[:NAMED])
    named = [f"{row} of file {file}" if file else row for file, row in places]
    return f"{'rows' if len(rows) > 1 else 'row'} {format_items(named, count or len(rows))}"


def format_items(items: Sequence[object] | np.ndarray, count: int | None = None) -> str:
    """List the first few items, and how many more there are of `count` (default: all items)."""
    rest = (count or len(items)) - NAMED
    return ", ".join(map(str, items[:NAMED])) + (f" and {rest:,} more" if rest > 0 else "")


def quote(name: str) -> str:
    """Return a column's name as a setting on the command line takes it."""
    is_plain = re.fullmatch(r"[A-Za-z_][\w./-]*", name, re.ASCII)
    return name if is_plain else "'" + name.replace("'", "\\'") + "'"
