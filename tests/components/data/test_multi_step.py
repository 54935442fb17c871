import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torchrl.objectives.value import TD0Estimator

from helpers import make_columns
from offbeat import components as parts


def logged(flags):
    columns = make_columns(flags)
    columns["next_observations"] = columns["observations"] + 1
    return parts.load_dataset(columns)[:]


@pytest.mark.parametrize("seed", range(5))
def test_a_transition_spans_its_steps_and_never_an_episodes_end(seed):
    rng = np.random.default_rng(seed)
    flags, steps = "".join(rng.choice(list("....Tx"), 40)), int(rng.integers(1, 7))
    single = logged(flags)
    before, joined = single.clone(), parts.multi_step(single, steps, gamma=0.5)
    for row in range(40):
        last = row
        while last < min(39, row + steps - 1) and flags[last] == ".":
            last += 1
        own = joined[row]
        assert own["next", "reward"] == sum(0.5 ** (at - row) * at for at in range(row, last + 1))
        assert own["next", "observation"][0] == last + 1
        assert own["next", "terminated"] == (flags[last] == "T")
        assert (own["steps_to_next_obs"], own["observation"][0]) == (last - row + 1, row)
    assert (single == before).all()


def test_rows_that_do_not_follow_each_other_are_not_joined():
    assert (parts.multi_step(logged("......")[[0, 2, 4]], 3, 0.5)["steps_to_next_obs"] == 1).all()


def test_the_target_is_discounted_by_the_steps_taken_as_in_torchrl():
    batch = parts.Batches(parts.multi_step(logged("..T...x.."), 3, 0.5), 32).sample()
    critics = parts.WindowedEnsemble(parts.ReluEnsemble(2, 2, 1), parts.SlidingWindow(2, 2, 1))
    estimators = (
        parts.DelayedMinEstimator(critics, 0.5),
        TD0Estimator(gamma=0.5, value_network=None),
    )
    value = torch.randn(32, 1)
    assert_close(*(own.value_estimate(batch, next_value=value) for own in estimators))


def test_the_logged_value_leaves_no_mean_bellman_error():
    transitions = logged("..T...x..T")
    value, following = parts.logged_value(transitions, 0.9), transitions["next"]
    target = following["reward"] + 0.9 * value * ~following["terminated"]
    assert target.mean().item() == pytest.approx(value)
    assert parts.logged_value(logged("..x"), gamma=1) == 0
