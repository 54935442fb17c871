"""Means over seeds and datasets, with bootstrap intervals (after Agarwal et al., 2021)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES, LEVEL = 10_000, 0.95


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval, which a single seed does not give."""

    value: float
    low: float | None = None
    high: float | None = None


def mean_over_seeds(scores: ArrayLike) -> Estimate:
    """With a percentile bootstrap interval.

    Example:
        >>> mean_over_seeds([1.0, 3.0])
        Estimate(value=2.0, low=1.0, high=3.0)
    """
    return _bootstrap([scores], lambda drawn, _: drawn.mean(-1))


def interquartile_mean(scores: Sequence[ArrayLike]) -> Estimate:
    """The mean of the middle half of all runs, from each dataset's scores by seed.

    Every dataset weighs the same, however many seeds it has. Each is resampled by itself.

    Example:
        >>> interquartile_mean([[0.0], [2.0], [4.0], [100.0]])
        Estimate(value=3.0, low=None, high=None)
    """

    def middle_half(drawn: np.ndarray, weights: np.ndarray) -> np.ndarray:
        order = drawn.argsort(-1)
        above = weights[order].cumsum(-1)
        inside = above.clip(0.25, 0.75) - (above - weights[order]).clip(0.25, 0.75)
        return 2 * (np.take_along_axis(drawn, order, -1) * inside).sum(-1)

    return _bootstrap(scores, middle_half)


def _bootstrap(
    strata: Sequence[ArrayLike], statistic: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> Estimate:
    groups = [np.sort(np.asarray(own, float)) for own in strata]  # the order must not matter
    weights = np.concatenate([np.full(len(own), 1 / len(own) / len(groups)) for own in groups])
    value = float(statistic(np.concatenate(groups), weights))
    if min(map(len, groups)) < 2:
        return Estimate(value)
    rng = np.random.default_rng(0)
    drawn = np.hstack([rng.choice(own, (RESAMPLES, len(own))) for own in groups])
    low, high = np.quantile(statistic(drawn, weights), [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return Estimate(value, float(low), float(high))
