"""Put shuffled transitions back into their episodes, and find how long an episode lasts.

Rows of (s, a, r, s′) may come in any order, as from a replay buffer. Read in that order, nearly
every history ends after one step, which says nothing about how long the real episodes were.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from offbeat.components.data.columns import BLOCK_ROWS
from offbeat.components.data.episodes import history_ends

FRAGMENT_STEPS = 2  # a history this short that does not terminate is a fragment
SHUFFLED_SHARE = 0.5  # rows are shuffled if more of their histories than this are fragments
WHOLE_SHARE = 0.1  # they have been rejoined if no more than this are left
MIN_ESTIMATE = 10  # steps; among fragments, a shorter episode may be mere chance


@dataclass(frozen=True)
class Histories:
    """What logged transitions say about their episodes, whatever the order of the rows.

    Attributes:
        episode_length: the longest episode's steps. If episodes are not whole, this is an
            estimate, or None where the data gives none.
        are_whole: false if many rows follow no other row, as in a small sample of a log.
        order: for shuffled rows, the permutation that puts each after the one that leads to it.
        ends: for shuffled rows, which of them end a history, in that order.

    Example:
        >>> from offbeat.components import load_dataset, record
        >>> logged = load_dataset(record("Pendulum-v1", steps=400))[:]
        >>> histories = Histories.of(logged[torch.randperm(400)])
        >>> histories.were_shuffled, histories.episode_length
        (True, 200)
    """

    episode_length: int | None
    are_whole: bool = True
    order: Tensor | None = None
    ends: Tensor | None = None

    @classmethod
    def of(cls, transitions: TensorDictBase) -> Self:
        ends, terminated = history_ends(transitions), transitions["next", "terminated"][:, 0]
        if _fragment_share(ends, terminated) <= SHUFFLED_SHARE:
            return cls(int(_lengths(ends).max()))

        # Without a column of time-outs, a reader flags every break in the order as truncated.
        done = transitions["next", "done"][:, 0]
        has_timeouts = 2 * (done & ~terminated).sum() < (ends & ~terminated).sum()
        is_final = (done if has_timeouts else terminated).clone()
        is_final[-1] = terminated[-1]  # the data's last row is always flagged
        order, ends = _chains(_predecessors(transitions, ends, is_final))
        longest = int(_lengths(ends).max())
        if _fragment_share(ends, terminated[order]) <= WHOLE_SHARE:
            return cls(longest, True, order, ends)
        flags = int(is_final.sum())  # in a sample of a log, about one in each episode's length
        estimate = max(longest, len(ends) // flags if flags else 0)
        return cls(estimate if estimate >= MIN_ESTIMATE else None, False, order, ends)

    @property
    def were_shuffled(self) -> bool:
        return self.order is not None

    def in_order(self, transitions: TensorDictBase) -> TensorDictBase:
        """Return the transitions as consecutive histories, each with a flag at its end."""
        if self.order is None or self.ends is None:
            return transitions
        ordered, ends = transitions.exclude("episode")[self.order], self.ends[:, None]
        ordered["next", "done"] = ends
        ordered["next", "truncated"] = ends & ~ordered["next", "terminated"]
        return ordered

    def describe(self) -> str:
        """Return a note for the user on shuffled rows."""
        if self.are_whole:
            return (
                "The rows are shuffled. Matching each next observation to a row's observation has "
                f"put them back into episodes, of up to {self.episode_length:,} steps."
            )
        return (
            "The rows are shuffled or far apart: most end after a step or two, and they cannot be "
            "put back into whole episodes."
        )


def _lengths(ends: Tensor) -> Tensor:
    last = ends.nonzero()[:, 0]
    return last.diff(prepend=last.new_tensor([-1]))


def _fragment_share(ends: Tensor, terminated: Tensor) -> float:
    return ((_lengths(ends) <= FRAGMENT_STEPS) & ~terminated[ends]).double().mean().item()


def _predecessors(transitions: TensorDictBase, ends: Tensor, is_final: Tensor) -> np.ndarray:
    """Return for each row the one that leads to it, or its own index if none is known.

    One history continues another if it starts at exactly the other's last next observation, and
    no third history starts or stops there.
    """
    is_first, rows = ends.roll(1).numpy(), np.arange(len(ends))
    firsts, lasts = rows[is_first], rows[(ends & ~is_final).numpy()]
    start_keys, firsts = _unambiguous(_hashes(transitions["observation"])[firsts], firsts)
    stop_keys, lasts = _unambiguous(_hashes(transitions["next", "observation"])[lasts], lasts)
    _, starts, stops = np.intersect1d(
        start_keys, stop_keys, assume_unique=True, return_indices=True
    )
    predecessors = np.where(is_first, rows, rows - 1)
    predecessors[firsts[starts]] = lasts[stops]
    return predecessors


def _hashes(observations: Tensor) -> np.ndarray:
    """Return a 64-bit hash of each row, since whole rows are slow to sort."""
    values = observations.float().numpy()
    weights = np.random.default_rng(0).integers(2**64, size=values.shape[1], dtype=np.uint64) | 1
    blocks = (values[start : start + BLOCK_ROWS] for start in range(0, len(values), BLOCK_ROWS))
    return np.concatenate([block.view(np.uint32).astype(np.uint64) @ weights for block in blocks])


def _unambiguous(keys: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys that occur only once, and their rows."""
    keys, places, counts = np.unique(keys, return_index=True, return_counts=True)
    return keys[counts == 1], rows[places[counts == 1]]


def _chains(predecessors: np.ndarray) -> tuple[Tensor, Tensor]:
    """Return the order in which each row follows its predecessor, and a mask of the chains' ends.

    Each row looks back twice as far in every round, until it has found its chain's first row.
    """
    rows = np.arange(len(predecessors))
    is_first = predecessors == rows
    first, step = predecessors, (~is_first).astype(np.int64)
    for _ in range(len(rows).bit_length()):
        if is_first[first].all():
            break
        first, step = first[first], step + step[first]
    first = np.where(is_first[first], first, rows)  # a cycle has no first row, and stays apart
    order = np.lexsort((step, first))
    ends = np.append(np.diff(first[order]) != 0, True)
    return torch.from_numpy(order), torch.from_numpy(ends)
