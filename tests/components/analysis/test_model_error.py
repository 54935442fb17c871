import numpy as np
import pytest
import torch

from helpers import make_columns
from offbeat.components import WorldEnsemble, load_dataset, replay_open_loop
from offbeat.components.analysis.model_error import OpenLoop


def test_the_error_compounds_and_an_overflow_counts_as_infinite():
    """The data gains 1 a step and the model 3, until it overflows past 8."""
    world = WorldEnsemble(2, 2, 1, [4]).requires_grad_(False)
    world.network.weights[-1].zero_()
    world.network.biases[-1][:] = torch.tensor([3, 3, 0, -99, -99, -99])
    world.network.register_forward_hook(lambda _, x, y: torch.where(x[0][:, :1] > 8, torch.nan, y))
    logged = load_dataset(make_columns("....T.x"))[:]  # the terminal row has no true successor
    open_loop = replay_open_loop(world, logged)
    by_length = np.isnan(open_loop.error).sum(0).argsort()
    expected = [[2, 4, 6, np.inf], [2, np.nan, np.nan, np.nan]]
    np.testing.assert_allclose(open_loop.error.T[by_length], expected, atol=0.05)
    assert open_loop.error_quantile(0.5).tolist() == pytest.approx(expected[0], abs=0.05)


def test_the_rank_correlation_by_hand():
    error = np.array([[1.0, 10], [100, 1000], [np.inf, np.nan]])
    uncertainty = np.array([[1.0, 3], [2, 4], [0, 0]])
    assert OpenLoop(error, uncertainty).rank_correlation() == pytest.approx(1 - 6 * 2 / (4 * 15))
