import gymnasium
import pytest
import torch
from tensordict import TensorDict
from torch.testing import assert_close
from torchrl.envs import GymEnv

from offbeat import OffbeatError, load_policy, make_env
from offbeat.components import (
    Evaluation,
    History,
    HistoryEncoder,
    LRUMemory,
    LSTMMemory,
    RecurrentActor,
    RecurrentPolicy,
    Scalers,
    TapeBuffer,
)

MEMORIES = {"lstm": lambda: LSTMMemory(8), "lru": lambda: LRUMemory(8, 3, 1), "none": lambda: None}


def make_policy(memory="lstm", low=-2.0, **options):
    actor = RecurrentActor(HistoryEncoder(3, 1, MEMORIES[memory](), **options), [8])
    scalers = Scalers(3, [low], [2.0])
    scalers.standardize(torch.randn(50, 3) * 2 + 1)
    return RecurrentPolicy(actor, scalers).requires_grad_(False)


def by_hand(policy, env, observation):
    """The rewards of one episode."""
    rewards, (action, state) = [], policy.act(observation)
    for _ in range(200):
        observation, reward, *_ = env.step(action.numpy())
        rewards.append(float(reward))
        action, state = policy.act(observation, state, action, reward)
    return torch.tensor(rewards)


@pytest.mark.parametrize("memory", MEMORIES)
def test_a_loaded_policys_rollouts_equal_a_hand_written_loop(memory, tmp_path):
    policy = make_policy(memory)
    policy.save(tmp_path / "policy.safetensors")
    random_state, loaded = torch.get_rng_state(), load_policy(tmp_path)
    assert torch.equal(torch.get_rng_state(), random_state)
    env, plain = make_env("Pendulum-v1"), gymnasium.make("Pendulum-v1")
    env.set_seed(3)
    plain.reset(seed=3)  # set_seed resets once itself
    two = env.rollout(400, loaded, break_when_any_done=False)["next", "reward"].view(2, 200)
    for rewards in two:
        assert_close(rewards, by_hand(policy, plain, plain.reset()[0]), atol=1e-3, rtol=1e-3)


def test_the_evaluator_supplies_the_history(monkeypatch):
    start = {"x_init": 1e-9, "y_init": 1e-9}  # upright and still, in every episode
    reset = gymnasium.envs.classic_control.PendulumEnv.reset
    monkeypatch.setattr(
        gymnasium.envs.classic_control.PendulumEnv,
        "reset",
        lambda env, seed=None, options=None: reset(env, seed=seed, options=start),
    )
    policy, plain = make_policy(), gymnasium.make("Pendulum-v1")
    metrics = Evaluation("Pendulum-v1", episodes=2)(policy)
    expected = by_hand(policy, plain, plain.reset()[0]).sum().item()
    assert (metrics["return"], metrics["return_std"]) == pytest.approx((expected, 0), abs=0.05)


@pytest.mark.parametrize("memory", ["lstm", "lru"])
def test_acting_sees_what_learning_sees(memory):
    policy = make_policy(memory, low=-1.0)  # so that the user's 0 is not the network's
    rollout = make_env("Pendulum-v1").rollout(30, policy)
    buffer = TapeBuffer(100, 3, 1, batch_size=61)
    buffer.extend(policy.scalers(rollout))
    actions = policy.scalers.user_action(policy.network(buffer.sample())["loc"].tanh())
    assert_close(actions[31:], rollout["action"])


def test_a_missing_key_is_an_error_and_never_zeros():
    policy = make_policy()
    with pytest.raises(KeyError, match="needs previous_action, previous_reward, is_init"):
        GymEnv("Pendulum-v1").rollout(3, policy)
    rollout = GymEnv("Pendulum-v1").append_transform(History()).rollout(3, policy)
    with pytest.raises(KeyError, match="needs memory"):
        policy(rollout[1].exclude("memory"))
    action, state = policy.act(torch.zeros(3))
    with pytest.raises(OffbeatError, match="needs previous_reward"):
        policy.act(torch.zeros(3), state, action)
    with pytest.raises(OffbeatError, match="give the state"):
        policy.act(torch.zeros(3), previous_action=action, previous_reward=1.0)


def test_the_reward_can_be_left_out(tmp_path):
    make_policy(sees_reward=False).save(tmp_path / "policy.safetensors")
    policy = load_policy(tmp_path)
    action, state = policy.act(torch.ones(4, 3))
    step = TensorDict(observation=torch.ones(4, 3), previous_action=action, memory=state)
    step["is_init"] = torch.zeros(4, 1, dtype=torch.bool)
    assert_close(policy(step)["action"], policy.act(torch.ones(4, 3), state, action)[0])
    assert not torch.equal(step["action"], action)
