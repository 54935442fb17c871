import numpy as np
import pytest
from scipy import stats

from offbeat.components.analysis.report.statistics import (
    Estimate,
    interquartile_mean,
    mean_over_seeds,
)


def test_the_interval_of_a_mean_is_scipys_percentile_bootstrap():
    scores = np.random.default_rng(1).normal(50, 10, 8)
    theirs = stats.bootstrap([scores], np.mean, method="percentile", rng=2).confidence_interval
    ours = mean_over_seeds(scores)
    assert (ours.value, ours.low, ours.high) == pytest.approx((scores.mean(), *theirs), abs=0.3)
    assert mean_over_seeds(scores[::-1]) == ours


def test_one_seed_gives_no_interval():
    assert mean_over_seeds([3.0]) == Estimate(3.0)
    assert interquartile_mean([[1.0, 2.0], [3.0]]).low is None


@pytest.mark.parametrize("seed", range(5))
def test_the_interquartile_mean_is_a_trimmed_mean_in_which_datasets_weigh_the_same(seed):
    scores = np.random.default_rng(seed).exponential(30, (4, 5))
    expected = stats.trim_mean(scores.ravel(), 0.25)
    assert interquartile_mean(list(scores)).value == pytest.approx(expected)
    assert interquartile_mean([scores[0].repeat(3), *scores[1:]]).value == pytest.approx(expected)


def test_the_spread_between_datasets_is_not_uncertainty():
    assert interquartile_mean([[0.0, 0.0], [100.0, 100.0]]) == Estimate(50.0, 50.0, 50.0)
