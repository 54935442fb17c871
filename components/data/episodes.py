"""Find episode boundaries, and build transitions that never cross one."""

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase

from offbeat.components.data.columns import BLOCK_ROWS, FLAGS, Columns


def to_transitions(columns: Columns) -> TensorDict:
    """Convert logged rows to transitions under TorchRL's keys, in order. Consumes `columns`.

    `("next", "observed")` is false for a terminal row whose next observation was not stored. The
    current observation stands in for it, which is harmless to a value target but wrong for a
    dynamics model. It is also false where a trajectory continues past a terminal row, as at
    AntMaze's goal.
    """
    terminated = columns["terminals"]
    ends, observed = ends_and_observed(columns)
    columns.pop("observed", None)
    # A truncated row with no next observation has no TD target, so the episode ends a row earlier.
    dropped = ~observed & ~terminated
    ends[:-1] |= dropped[1:]
    selected = np.flatnonzero(~dropped)
    terminated, ends, observed = terminated[selected], ends[selected], observed[selected]
    next_observations = (
        None if "next_observations" in columns else columns["observations"][selected + observed]
    )
    if dropped.any():
        for name in columns.keys() - FLAGS:
            columns[name] = _select_in_place(columns[name], selected)
    if next_observations is None:
        next_observations = columns["next_observations"]
        next_observations[~observed] = columns["observations"][~observed]

    arrays = {
        "observation": columns["observations"],
        "action": columns["actions"],
        ("next", "observation"): next_observations,
        ("next", "reward"): columns["rewards"][:, None],
        ("next", "terminated"): terminated[:, None],
        ("next", "truncated"): (ends & ~terminated)[:, None],
        ("next", "done"): ends[:, None],
        ("next", "observed"): observed[:, None],
    }
    if "episode" in columns:
        arrays["episode"] = columns["episode"]
        observed &= ~terminated
    return TensorDict({key: torch.from_numpy(array) for key, array in arrays.items()}, [len(ends)])


def ends_and_observed(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the rows that end an episode, and of those with a known next observation."""
    ends = columns["terminals"] | cuts(columns)
    ends[-1] = True  # the data may stop in mid-episode
    return ends, columns["observed"] if "observed" in columns else _observed(columns, ends)


def history_ends(transitions: TensorDictBase) -> torch.Tensor:
    """Return a mask [N] of the rows where a recurrent policy's history must end.

    These are the `done` rows, the last row, and unflagged jumps: rows whose next observation is not
    the next row's observation, as in joined recordings and shuffled batches.
    """
    ends = transitions["next", "done"][:, 0].to(torch.bool, copy=True)
    stored_next, next_row = (
        transitions["next", "observation"][:-1],
        transitions["observation"][1:],
    )
    for start in range(0, len(stored_next), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        magnitude = next_row[rows].abs()
        # The tolerance is relative, since a column may be of any scale.
        tolerance = 1e-5 * magnitude + 1e-6 * magnitude.amax(0).clamp(max=1)
        ends[:-1][rows] |= ((stored_next[rows] - next_row[rows]).abs() > tolerance).any(-1)
    ends[-1] = True
    return ends


def steps_since(is_first: torch.Tensor) -> torch.Tensor:
    """Return each row's distance [N] from the latest row at which `is_first` is true."""
    row = torch.arange(len(is_first), device=is_first.device)
    return row - torch.where(is_first, row, 0).cummax(0).values


def is_first_attempt(transitions: TensorDictBase) -> torch.Tensor:
    """Return a mask [N] that is false after the first terminal row of an `episode` (AntMaze)."""
    terminated = transitions["next", "terminated"][:, 0].long()
    if "episode" not in transitions.keys():  # noqa: SIM118
        return torch.ones_like(terminated, dtype=torch.bool)
    episode, earlier_terminals = transitions["episode"], terminated.cumsum(0) - terminated
    row = torch.arange(len(episode), device=episode.device)
    return earlier_terminals == earlier_terminals[row - steps_since(episode != episode.roll(1))]


def cuts(columns: Columns) -> np.ndarray:
    """Return a mask of truncated rows: `timeouts`, or else the jumps in the observations."""
    return columns["timeouts"] if "timeouts" in columns else ~_continues(columns)


def _observed(columns: Columns, ends: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose true next observation is known."""
    if "next_observations" not in columns:
        return ~ends
    if "timeouts" in columns:
        return np.ones_like(columns["terminals"])
    # `d4rl.qlearning_dataset` gives a terminal row the next episode's start as its successor.
    return ~(columns["terminals"] & _continues(columns))


def _continues(columns: Columns) -> np.ndarray:
    """Return a mask of the rows whose stored next observation is the next row's observation."""
    same = (columns["next_observations"][:-1] == columns["observations"][1:]).all(axis=1)
    return np.append(same, False)


def _select_in_place(array: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `array[indices]` for increasing indices, overwriting `array` to avoid a copy."""
    for start in range(0, len(indices), BLOCK_ROWS):
        rows = indices[start : start + BLOCK_ROWS]
        array[start : start + len(rows)] = array[rows]
    return array[: len(indices)]
