"""The episode rules: from logged rows to transitions that never cross an episode's end."""

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase

from offbeat.components.data.columns import BLOCK_ROWS, FLAGS, Columns


def to_transitions(columns: Columns) -> TensorDict:
    """The rows that can be learned from, in order, under TorchRL's keys. Uses up `columns`.

    `("next", "observed")` is false for a terminal row whose successor was not stored. Its next
    observation is a copy of its own: harmless to a value target, and not to a dynamics model.
    It is also false where a trajectory goes on after a terminal row, as at AntMaze's goal.
    """
    terminated = columns["terminals"]
    ends, observed = ends_and_observed(columns)
    columns.pop("observed", None)
    # A cut-off row has neither a successor nor a known value, so the one before it is the end.
    dropped = ~observed & ~terminated
    ends[:-1] |= dropped[1:]
    kept = np.flatnonzero(~dropped)
    terminated, ends, observed = terminated[kept], ends[kept], observed[kept]
    successors = (
        None if "next_observations" in columns else columns["observations"][kept + observed]
    )
    if dropped.any():
        for name in columns.keys() - FLAGS:
            columns[name] = _keep_in_place(columns[name], kept)
    if successors is None:
        successors = columns["next_observations"]
        successors[~observed] = columns["observations"][~observed]

    arrays = {
        "observation": columns["observations"],
        "action": columns["actions"],
        ("next", "observation"): successors,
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
    """Return which rows end an episode, and which have a known successor."""
    ends = columns["terminals"] | cuts(columns)
    ends[-1] = True  # an open tail
    return ends, columns["observed"] if "observed" in columns else _observed(columns, ends)


def history_ends(transitions: TensorDictBase) -> torch.Tensor:
    """Rows [N] that the following row does not continue: `done`, an unflagged jump, and the last.

    Joined recordings and shuffled batches have such jumps, and no history may cross one.
    """
    ends = transitions["next", "done"][:, 0].to(torch.bool, copy=True)
    stored, following = transitions["next", "observation"][:-1], transitions["observation"][1:]
    for start in range(0, len(stored), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        size = following[rows].abs()
        rounding = 1e-5 * size + 1e-6 * size.amax(0).clamp(max=1)  # a column may be of any scale
        ends[:-1][rows] |= ((stored[rows] - following[rows]).abs() > rounding).any(-1)
    ends[-1] = True
    return ends


def steps_since(is_first: torch.Tensor) -> torch.Tensor:
    """For each row [N], how many rows lie between it and the last one that `is_first`."""
    row = torch.arange(len(is_first), device=is_first.device)
    return row - torch.where(is_first, row, 0).cummax(0).values


def is_first_attempt(transitions: TensorDictBase) -> torch.Tensor:
    """False for rows [N] that follow a terminal row of their own `episode`, as in AntMaze."""
    terminated = transitions["next", "terminated"][:, 0].long()
    if "episode" not in transitions.keys():  # noqa: SIM118
        return torch.ones_like(terminated, dtype=torch.bool)
    episode, before = transitions["episode"], terminated.cumsum(0) - terminated
    row = torch.arange(len(episode), device=episode.device)
    return before == before[row - steps_since(episode != episode.roll(1))]


def cuts(columns: Columns) -> np.ndarray:
    """Rows after which an episode was cut off. Without flags, the observations show them."""
    return columns["timeouts"] if "timeouts" in columns else ~_continues(columns)


def _observed(columns: Columns, ends: np.ndarray) -> np.ndarray:
    """Rows whose true successor is known."""
    if "next_observations" not in columns:
        return ~ends
    if "timeouts" in columns:
        return np.ones_like(columns["terminals"])
    # `d4rl.qlearning_dataset` gives a terminal row the next episode's start as its successor.
    return ~(columns["terminals"] & _continues(columns))


def _continues(columns: Columns) -> np.ndarray:
    """Rows whose stored successor is the following row's observation."""
    same = (columns["next_observations"][:-1] == columns["observations"][1:]).all(axis=1)
    return np.append(same, False)


def _keep_in_place(array: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """array[kept], for rising indices, without a second copy in memory."""
    for start in range(0, len(kept), BLOCK_ROWS):
        rows = kept[start : start + BLOCK_ROWS]
        array[start : start + len(rows)] = array[rows]
    return array[: len(kept)]
