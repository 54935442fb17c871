import pandas as pd
import pytest
import torch

from offbeat import OffbeatError, load_policy
from offbeat.components import (
    HistoryEncoder,
    LSTMMemory,
    Policy,
    RecurrentActor,
    RecurrentPolicy,
    Scalers,
    TanhGaussianActor,
)


@pytest.mark.parametrize(
    ("rewards", "center", "expected"),
    [
        ([1, 7], True, [-1, 1]),
        ([1, 7], False, [0.2, 1.4]),
        ([1e30, 7e30], False, [0.2, 1.4]),
        ([0.1, 0.1, 0.1], True, [0, 0, 0]),
        ([0, 0], False, [0, 0]),
    ],
)
def test_rewards_are_scaled_by_hand(rewards, center, expected):
    scalers, rewards = Scalers(1, [0], [1]), torch.tensor(rewards, dtype=torch.float32)[:, None]
    scalers.scale_rewards(rewards, center=center)
    assert scalers.reward(rewards)[:, 0].tolist() == pytest.approx(expected)


def test_only_whole_actions_are_rounded():
    scalers = Scalers(1, [0, 0, 4], [10, 10, 4], whole=[True, False, False])
    assert scalers.user_action(torch.full([3], 0.25)).tolist() == [6, 6.25, 4]


def test_a_stored_policy_takes_its_columns_by_name():
    labels = {"observation_names": ["level", "flow"], "action_names": ["valve"]}
    Policy(TanhGaussianActor(2, 1, (8,)), Scalers(2, [0], [1]), **labels).save("policy")
    policy = load_policy("policy")
    expected = policy.act([[1.0, 5.0], [2.0, 6.0]])
    frame = pd.DataFrame({"time": ["a", "b"], "flow": [5, 6], "level": [1, 2]})
    assert torch.equal(policy.act(frame), expected)
    for row in (frame.iloc[1], {"flow": 6, "level": 2}):
        torch.testing.assert_close(policy.act(row), expected[1])
    assert policy.action_names == ["valve"]
    with pytest.raises(OffbeatError, match="needs the column 'level'"):
        policy.act({"flow": 6})


def test_a_recurrent_policy_is_told_rewards_in_the_users_units():
    actor, scalers = RecurrentActor(HistoryEncoder(1, 1, LSTMMemory(8))), Scalers(1, [-1], [1])
    scalers.scale_rewards(torch.tensor([[100.0], [300.0]]), center=True)
    RecurrentPolicy(actor, scalers).save("policy")
    outcomes = []
    for policy, reward in [
        (load_policy("policy"), 250),
        (RecurrentPolicy(actor, Scalers(1, [-1], [1])), 0.5),
    ]:
        action, state = policy.act([1.0])
        outcomes.append((action, *policy.act([1.0], state, action, reward)))
    torch.testing.assert_close(*outcomes)
