"""The episode rules: from logged rows to transitions that never cross an episode's end."""

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase

from offbeat.components.data.columns import BLOCK_ROWS, Columns


def to_transitions(columns: Columns) -> TensorDict:
    """The rows that can be learned from, in order, under TorchRL's keys. Uses up `columns`.

    `("next", "observed")` is false for a terminal row whose successor was not stored. Its next
    observation is a copy of its own: harmless to a value target, and not to a dynamics model.
    """
    terminated = columns["terminals"]
    ends = terminated | _cuts(columns)
    ends[-1] = True  # an open tail
    if "next_observations" in columns:
        observed = _stored_successors_are_true(columns)
        columns["next_observations"][~observed] = columns["observations"][~observed]
    else:
        # A cut-off row has neither a successor nor a known value, so the one before it is the end.
        dropped = ends & ~terminated
        ends[:-1] |= dropped[1:]
        kept = np.flatnonzero(~dropped)
        terminated, ends = terminated[kept], ends[kept]
        observed = ~terminated
        columns["next_observations"] = columns["observations"][kept + observed]
        for name in ("observations", "actions", "rewards"):
            columns[name] = _keep_in_place(columns[name], kept)

    arrays = {
        "observation": columns["observations"],
        "action": columns["actions"],
        ("next", "observation"): columns["next_observations"],
        ("next", "reward"): columns["rewards"][:, None],
        ("next", "terminated"): terminated[:, None],
        ("next", "truncated"): (ends & ~terminated)[:, None],
        ("next", "done"): ends[:, None],
        ("next", "observed"): observed[:, None],
    }
    return TensorDict({key: torch.from_numpy(array) for key, array in arrays.items()}, [len(ends)])


def history_ends(transitions: TensorDictBase) -> torch.Tensor:
    """Rows [N] that the following row does not continue: `done`, an unflagged jump, and the last.

    Joined recordings and shuffled batches have such jumps, and no history may cross one.
    """
    ends = transitions["next", "done"][:, 0].to(torch.bool, copy=True)
    stored, following = transitions["next", "observation"][:-1], transitions["observation"][1:]
    for start in range(0, len(stored), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        ends[:-1][rows] |= ~stored[rows].isclose(following[rows], rtol=1e-5, atol=1e-6).all(-1)
    ends[-1] = True
    return ends


def _cuts(columns: Columns) -> np.ndarray:
    """Rows after which an episode was cut off. Without flags, the observations show them."""
    return columns["timeouts"] if "timeouts" in columns else ~_continues(columns)


def _stored_successors_are_true(columns: Columns) -> np.ndarray:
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
