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
    """Return the mean score, with a percentile bootstrap interval.

    Example:
        >>> mean_over_seeds([1.0, 3.0])
        Estimate(value=2.0, low=1.0, high=3.0)
    """
    return _bootstrap([scores], lambda samples, _: samples.mean(-1))


def interquartile_mean(scores: Sequence[ArrayLike]) -> Estimate:
    """Return the interquartile mean (IQM) of all runs, given each dataset's scores by seed.

    Every dataset has equal weight, however many seeds it has. The bootstrap is stratified: it
    resamples each dataset separately.

    Example:
        >>> interquartile_mean([[0.0], [2.0], [4.0], [100.0]])
        Estimate(value=3.0, low=None, high=None)
    """

    def middle_half(samples: np.ndarray, weights: np.ndarray) -> np.ndarray:
        order = samples.argsort(-1)
        cumulative = weights[order].cumsum(-1)
        overlap = cumulative.clip(0.25, 0.75) - (cumulative - weights[order]).clip(0.25, 0.75)
        return 2 * (np.take_along_axis(samples, order, -1) * overlap).sum(-1)

    return _bootstrap(scores, middle_half)


def _bootstrap(
    strata: Sequence[ArrayLike], statistic: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> Estimate:
    groups = [np.sort(np.asarray(group, float)) for group in strata]  # the order must not matter
    weights = np.concatenate(
        [np.full(len(group), 1 / len(group) / len(groups)) for group in groups]
    )
    value = float(statistic(np.concatenate(groups), weights))
    if min(map(len, groups)) < 2:
        return Estimate(value)
    rng = np.random.default_rng(0)
    samples = np.hstack([rng.choice(group, (RESAMPLES, len(group))) for group in groups])
    low, high = np.quantile(statistic(samples, weights), [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return Estimate(value, float(low), float(high))
