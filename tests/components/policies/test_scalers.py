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
from offbeat.components.policies.scalers import mean_and_scale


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


def test_an_action_with_levels_takes_the_nearest_also_once_stored():
    scalers = Scalers(1, [0, 0, 0], [3, 100, 1], levels=[[0, 2, 3], [0, 100], None])
    Policy(TanhGaussianActor(1, 3, (8,)), scalers).save("policy")
    scaled = torch.tensor([[-0.4, -0.1, 0.5], [-0.3, 0.1, 0], [0.7, 1, -1]])
    expected = [[0, 0, 0.75], [2, 100, 0.5], [3, 100, 0]]
    assert load_policy("policy").scalers.user_action(scaled).tolist() == expected


def test_one_bad_cell_moves_no_scale_unless_it_is_called_real():
    rows, scalers = 20 + 3 * torch.randn(5000, 2), Scalers(2, [0], [1])
    scalers.standardize(rows)
    clean = scalers.observation_scale.clone()
    assert torch.equal(clean, torch.std_mean(rows, dim=0, correction=0)[0])
    rows[77, 0] = -9999
    scalers.standardize(rows)
    torch.testing.assert_close(scalers.observation_scale, clean, rtol=1e-3, atol=0)
    scalers.standardize(rows, keep_outliers=True)
    assert scalers.observation_scale[0].item() == pytest.approx(10019 / 5000**0.5, rel=0.01)


def test_a_nearly_constant_column_is_not_blown_up_and_a_rare_signal_is_kept():
    rows = torch.tensor([1.0, 0.0, 20.0, 0.0, 0.0, 0.0]).repeat(4000, 1)
    rows[::2, 0] += 2**-23  # rounding
    rows[5, 1], rows[:20, 2] = 3e-6, 20.00001  # blips
    rows[:5, 3], rows[:20, 4] = 400, 0.002  # rare events, in large and in small units
    rows[:, 5] = 1e-7 * torch.randn(4000)  # a signal in small units
    assert mean_and_scale(rows)[1].tolist() == pytest.approx([1, 1, 1, 400, 0.002, 1e-7], rel=0.1)


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), 1e300])
def test_act_refuses_what_is_not_finite(bad):
    scalers, names = Scalers(2, [0], [1]), {"observation_names": ["level", "flow"]}
    with pytest.raises(OffbeatError, match="observation 'flow' is"):
        Policy(TanhGaussianActor(2, 1, (8,)), scalers, **names).act({"level": 1, "flow": bad})
    policy = RecurrentPolicy(RecurrentActor(HistoryEncoder(2, 1, LSTMMemory(8))), scalers)
    action, state = policy.act([1.0, 2.0])
    for name, arguments in {
        "observation": ([1.0, bad], state, action, 0.0),
        "state": ([1.0, 2.0], state * bad, action, 0.0),
        "previous_action": ([1.0, 2.0], state, [bad], 0.0),
        "previous_reward": ([1.0, 2.0], state, action, [bad]),
    }.items():
        with pytest.raises(OffbeatError, match=f"policy's {name} is"):
            policy.act(*arguments)


def test_act_refuses_to_turn_broken_weights_into_a_level():
    policy = Policy(TanhGaussianActor(1, 1, (8,)), Scalers(1, [0], [9], levels=[[0, 9]]))
    policy.network.head.bias.data.fill_(float("nan"))
    with pytest.raises(OffbeatError, match="action is not finite"):
        policy.act([1.0])
