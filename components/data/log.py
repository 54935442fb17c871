"""What every reader gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from offbeat.components.data.columns import Columns

NAMED = 8


@dataclass
class Log:
    """Rows in episode order under D4RL's column names, and what the reader has to report.

    A reader may add three columns. `rows` numbers each row as its source does. `observed` says
    which rows have a successor, where the flags do not. `episode` numbers trajectories that go on
    after a terminal row.
    """

    columns: Columns
    observation_names: list[str] | None = None
    action_names: list[str] | None = None
    dropped: dict[str, int] = field(default_factory=dict)  # rows that are not in `columns`, by why
    notes: list[str] = field(default_factory=list)
    reward_name: str = "rewards"
    # The last step of each episode, where not every time-out is one: a gap also cuts an episode.
    last_steps: np.ndarray | None = None


def name_rows(rows: Sequence[int] | np.ndarray, count: int | None = None) -> str:
    return f"row{'s' * (len(rows) > 1)} {name_some(rows, count)}"


def name_some(items: Sequence[object] | np.ndarray, count: int | None = None) -> str:
    """The first few of `count`, which is all the items by default."""
    rest = (count or len(items)) - NAMED
    return ", ".join(map(str, items[:NAMED])) + f" and {rest:,} more" * (rest > 0)
