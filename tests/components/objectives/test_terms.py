import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close

from offbeat import components as parts


class Constants(parts.Ensemble):
    def __init__(self, values):
        super().__init__(len(values))
        self.values = torch.nn.Parameter(torch.tensor(values))

    def forward(self, observation, action, members):
        return self.values[members, None].expand(-1, len(observation))


def transitions():
    """Going on, timed out and terminated, each with reward 1."""
    step = TensorDict(observation=torch.zeros(3, 1), action=torch.zeros(3, 1), batch_size=[3])
    outcome = step.copy().set("reward", torch.ones(3, 1))
    outcome["terminated"] = torch.tensor([[False], [False], [True]])
    outcome["done"] = torch.tensor([[False], [True], [True]])
    return step.set("next", outcome)


@pytest.fixture
def critics():
    """W is {0, 1, 2, 3}; the window before was {4, 5, 0, 1}; so U is {2, 3}."""
    values = Constants([20.0, 50.0, 40.0, 30.0, 10.0, 60.0])
    return parts.WindowedEnsemble(values, parts.SlidingWindow(6, 4, 2))


@pytest.mark.parametrize(("target", "least"), [("entering", 30), ("previous", 10), ("window", 20)])
def test_targets_by_hand(critics, target, least):
    estimator = parts.DelayedMinEstimator(critics, gamma=0.5, target=target)
    y = estimator.value_estimate(transitions(), entropy_bonus=torch.full((3, 1), 2.0))
    assert y[:, 0].tolist() == [1 + (least + 2) / 2, 1 + (least + 2) / 2, 1]


def test_forward_takes_the_target_from_the_target_weights(critics):
    halved = TensorDict.from_module(critics).data / 2
    out = parts.DelayedMinEstimator(critics, gamma=1.0)(transitions(), target_params=halved)
    assert out["value_target"][:, 0].tolist() == [6, 6, 1]
    assert out["advantage"][0, :, 0].tolist() == [-14, -44, -34, -24]


def test_an_unknown_target_set_is_refused(critics):
    with pytest.raises(ValueError, match="entering, previous, window"):
        parts.DelayedMinEstimator(critics, target="latest")


def test_diversity_by_hand():
    rows = torch.tensor([[[2.0, 0], [5, 0], [0, 1]], [[1, 0], [-3, 0], [-1, 0]]])
    # Ordered pairs sum to 2 in the first row, and to 2 * (-1 - 1 + 1) in the second.
    assert_close(parts.diversity(rows[:1]), torch.tensor(1.0))
    assert_close(parts.diversity(rows[1:]), torch.tensor(-1.0))
    assert_close(parts.diversity(rows), torch.tensor(0.0))
    assert parts.diversity(rows[:, :1]) == 0


def test_a_flat_critic_keeps_diversity_finite():
    gradients = torch.tensor([[[0.0, 0.0], [1.0, 0.0]]], requires_grad=True)
    parts.diversity(gradients).backward()
    assert gradients.grad.isfinite().all()
