"""Finding the cells of a dataset that hold outliers, and cutting the episodes there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from tensordict import TensorDictBase

from offbeat.components.data.log import NAMED, MissingCells, format_rows
from offbeat.components.outliers import GAP, extremes, is_code, usual_range

ACTION_GAP = 1.0  # the logged extremes become the policy's limits, so a smaller gap already harms


@dataclass(frozen=True)
class BadCells:
    """The outliers of one column."""

    column: str
    usual: tuple[float, float]
    transitions: np.ndarray  # the indices of those that hold one
    values: np.ndarray
    is_successor: bool = False  # whether they are in `("next", "observation")`
    is_reward: bool = False


def find_bad_cells(
    transitions: TensorDictBase,
    observation_names: Sequence[str] | None = None,
    action_names: Sequence[str] | None = None,
    reward_name: str = "reward",
) -> list[BadCells]:
    """Return the outliers among the observations, the actions and the rewards, by column."""
    observations, actions = (transitions[key].numpy() for key in ("observation", "action"))
    observation_names = observation_names or [f"obs_{i}" for i in range(observations.shape[1])]
    action_names = action_names or [f"action_{i}" for i in range(actions.shape[1])]
    successors = transitions["next", "observation"].numpy()
    found = [
        *_outside(observations, observation_names),
        *_outside(successors, observation_names, is_successor=True),
        *_outside(actions, action_names, gap=ACTION_GAP),
    ]
    # A crash's penalty or a goal's bonus is of another size than a step's reward.
    rewards, terminated = (transitions["next", key].numpy() for key in ("reward", "terminated"))
    for kind in (terminated[:, 0], ~terminated[:, 0]):
        if kind.any():
            rows = np.flatnonzero(kind)
            outside = _outside(rewards[rows], [reward_name], rows=rows)
            found += [replace(cells, is_reward=True) for cells in outside]
    return found


def codes_among(found: Sequence[BadCells]) -> list[BadCells]:
    """Return the outliers that are codes for a missing reading. A reward of -999 may be meant."""
    masks = [is_code(cells.values.astype(float)) for cells in found]
    return [
        replace(cells, transitions=cells.transitions[mask], values=cells.values[mask])
        for cells, mask in zip(found, masks, strict=True)
        if mask.any() and not cells.is_reward
    ]


def as_missing(
    codes: Sequence[BadCells], source_rows: np.ndarray, successor_row: Callable[[int], int]
) -> Iterator[MissingCells]:
    """Describe each column's codes as the readings that it lacks."""
    for cells in _distinct(codes):
        row = int(source_rows[cells.transitions[0]])
        content = f"holds {cells.values[0]:g}, a likely code for a missing value"
        row = successor_row(row) if cells.is_successor else row
        yield MissingCells(cells.column, len(cells.values), row, content)


def _distinct(found: Sequence[BadCells]) -> list[BadCells]:
    """A successor is also the next row's observation, unless it is an episode's final one."""
    named = {cells.column for cells in found if not cells.is_successor}
    return [cells for cells in found if not (cells.is_successor and cells.column in named)]


def describe_bad_cells(
    found: Sequence[BadCells], source_rows: np.ndarray, successor_row: Callable[[int], int]
) -> str:
    """Name each column's first outliers by their rows in the source, and say what can be done."""
    distinct = _distinct(found)
    lines = ["These values lie absurdly far from the rest of their columns:"]
    for cells in distinct[:NAMED]:
        rows = source_rows[cells.transitions[:NAMED]].tolist()
        rows = list(map(successor_row, rows)) if cells.is_successor else rows
        lines.append(
            f"  column '{cells.column}' holds {cells.values[0]:g}"
            f"{' as a next observation' if cells.is_successor else ''} in "
            f"{format_rows(rows, len(cells.values))}, and otherwise {cells.usual[0]:g} to "
            f"{cells.usual[1]:g}"
        )
    if len(distinct) > NAMED:
        lines.append(f"  and so do {len(distinct) - NAMED:,} more columns")
    fix = (
        "If they are real, set data.outliers=keep. Otherwise mend them, or set data.outliers=cut "
        "to drop those steps and cut their episodes."
    )
    return "\n".join([*lines, fix])


def cut_at(transitions: TensorDictBase, found: Sequence[BadCells]) -> np.ndarray:
    """End an episode before each transition with a bad cell. Returns the indices of the others."""
    is_bad = np.zeros(len(transitions), bool)
    for cells in found:
        is_bad[cells.transitions] = True
    following = transitions["next"]
    comes_before = torch.from_numpy(np.append(is_bad[1:], False)[:, None])
    following["truncated"] |= comes_before & ~following["done"]
    following["done"] |= comes_before
    return np.flatnonzero(~is_bad)


def _outside(
    values: np.ndarray,
    names: Sequence[str],
    *,
    gap: float = GAP,
    rows: np.ndarray | None = None,
    is_successor: bool = False,
) -> Iterator[BadCells]:
    """Yield the outliers of each column. `rows` says which transitions the values are of."""
    low, high = usual_range(values, gap)
    least, greatest = extremes(values)
    for column in np.flatnonzero((least < low) | (greatest > high)):
        cells = values[:, column]
        places = np.flatnonzero((cells < low[column]) | (cells > high[column]))
        indices = places if rows is None else rows[places]
        limits = (float(low[column]), float(high[column]))
        yield BadCells(names[int(column)], limits, indices, cells[places], is_successor)
