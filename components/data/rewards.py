"""Whether the rewards that become transitions can teach what the log was meant to."""

import numpy as np
from tensordict import TensorDictBase

from offbeat.components.outliers import GAP, sample

MIN_EPISODES = 5  # from which a pattern among episodes is not taken for chance


def lost_final_rewards(rewards: np.ndarray, is_lost: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the rows among `is_lost` if their rewards are of another kind than the others.

    An episode's last row has no successor, so it is dropped unless it is terminal. That loses
    nothing where every step pays alike, and everything where only the last one does.

    Args:
        rewards: of every row, in episode order.
        is_lost: the episodes' last rows that are dropped.
        ends: the rows that end an episode in any way, or that are dropped.
    """
    lost, usual = np.flatnonzero(is_lost), rewards[~ends].astype(float)
    if not len(usual) or not rewards[lost].any():  # zeros stand in for rewards that never came
        return lost[:0]
    low, high = usual.min(), usual.max()
    beyond = np.maximum(low - rewards[lost], rewards[lost] - high)
    # A few large costs must not hide a bonus of their size.
    bulk = np.ptp(np.quantile(sample(usual), [0.1, 0.9]))
    if (is_far := beyond > min(high - low, GAP * bulk or np.inf)).any():
        return lost[is_far]
    return lost if _changes_at_the_end(rewards.astype(float), lost, ends, beyond > 0) else lost[:0]


def _changes_at_the_end(
    rewards: np.ndarray, lost: np.ndarray, ends: np.ndarray, is_unseen: np.ndarray
) -> bool:
    """Return whether the reward jumps on the last step as it does nowhere else.

    Args:
        is_unseen: which of the `lost` rewards lie outside the range of the others.
    """
    has_history = (lost >= 2) & ~ends[lost - 1] & ~ends[(lost - 2).clip(min=0)]
    lost, is_unseen = lost[has_history], is_unseen[has_history]
    if len(lost) < MIN_EPISODES:
        return False
    changes = np.diff(rewards, prepend=0)
    last, before = changes[lost], changes[lost - 1]
    large = np.quantile(np.abs(changes[1:][~ends[1:] & ~ends[:-1]]), 0.99)
    is_abrupt = np.abs(last) > 3 * np.abs(before)
    if (is_abrupt & is_unseen).sum() >= MIN_EPISODES:
        return True
    jumps = is_abrupt & (np.abs(last) > large)
    # Independent rewards make the difference of two mean changes √(6 / n) deviations wide.
    shift = max(1, 5 * np.sqrt(6 / len(lost))) * rewards[~ends].std()
    return bool(
        jumps.sum() >= max(MIN_EPISODES, len(lost) / 4) or abs(last.mean() - before.mean()) > shift
    )


def why_rewards_cannot_rank(transitions: TensorDictBase, may_terminate: bool = False) -> str | None:
    """Return why every policy would earn the same return, or None if not every one would.

    Args:
        may_terminate: episodes can, even if no logged one did.
    """
    rewards, terminated, done = (
        transitions["next", key][:, 0].numpy() for key in ("reward", "terminated", "done")
    )
    if (rewards == rewards[0]).all():
        lasting_pays = (may_terminate or terminated.any()) and not terminated.all() and rewards[0]
        if not lasting_pays:
            return f"every reward is {rewards[0]:g}"
    lengths = np.diff(np.flatnonzero(done), prepend=-1)
    if len(lengths) >= MIN_EPISODES and (lengths == lengths[0]).all() and not may_terminate:
        episodes, endings = (own.reshape(len(lengths), -1) for own in (rewards, terminated))
        if (episodes == episodes[0]).all() and (endings == endings[0]).all():
            return "every episode has the same rewards in the same order"
    return None
