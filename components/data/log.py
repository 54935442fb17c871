"""`Log`, which every reader returns, and helpers that list rows in messages."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from offbeat.components.data.columns import Columns
from offbeat.components.data.shapes import Shape

NAMED = 8  # items that a message lists before "and N more"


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
    reward_name: str = "rewards"
    # A mask of each episode's true last step. `timeouts` also marks the cuts at missing steps.
    last_steps: np.ndarray | None = None
    observation_shape: Shape | None = None  # None for a vector, or a table's columns
    action_shape: tuple[int, ...] | None = None  # likewise


def format_rows(rows: Sequence[int] | np.ndarray, count: int | None = None) -> str:
    """Format row numbers for a message, as in "rows 3, 7"."""
    return f"{'rows' if len(rows) > 1 else 'row'} {format_items(rows, count)}"


def format_items(items: Sequence[object] | np.ndarray, count: int | None = None) -> str:
    """List the first few items, and how many more there are of `count` (default: all items)."""
    rest = (count or len(items)) - NAMED
    return ", ".join(map(str, items[:NAMED])) + (f" and {rest:,} more" if rest > 0 else "")
