import json

import gymnasium
import numpy as np
import pytest
import safetensors.torch
import torch
from tensordict import TensorDict
from torch.testing import assert_close
from torchrl.envs import ExplorationType, set_exploration_type

from helpers import random_batch
from offbeat import OffbeatError, load_policy, make_env
from offbeat.components import Policy, Scalers, TanhGaussianActor
from offbeat.components.policies.policy import _is_finite


@pytest.fixture
def policy():
    actor, scalers = TanhGaussianActor(3, 1, (8, 5)), Scalers(3, [-1.0], [2.0])
    actor.network.head.weight.data.mul_(2000)
    scalers.standardize(torch.randn(50, 3) * 4 + 1)
    return Policy(actor, scalers, task="Pendulum-v1", trained_on="made-up data")


@pytest.fixture
def path(policy, tmp_path):
    policy.save(tmp_path / "policy.safetensors")
    return tmp_path / "policy.safetensors"


def test_a_saved_policy_is_whole_and_loading_draws_nothing(policy, path):
    state = torch.get_rng_state()
    loaded = load_policy(path.parent)
    assert torch.equal(torch.get_rng_state(), state)
    observations = torch.randn(9, 3)
    assert torch.equal(loaded.act(observations), policy.act(observations))
    assert (loaded.task, loaded.trained_on) == ("Pendulum-v1", "made-up data")
    assert loaded.act(observations.double().numpy()).dtype == torch.float32
    assert load_policy(path, dtype=torch.float64).act(observations).dtype == torch.float64


def test_it_samples_only_when_asked(path):
    step = TensorDict(observation=torch.zeros(3))
    with set_exploration_type(ExplorationType.RANDOM):
        for deterministic in (True, False):
            loaded = load_policy(path, deterministic=deterministic)
            actions = {loaded(step)["action"].item() for _ in range(3)}
            assert len(actions) == (1 if deterministic else 3)


def test_a_rollout_equals_a_hand_written_loop(path):
    policy, env = load_policy(path), make_env("Pendulum-v1")
    env.set_seed(3)
    rollout = env.rollout(1000, policy)
    plain = gymnasium.make("Pendulum-v1")
    observation, _ = plain.reset(seed=3)
    observation, _ = plain.reset()  # set_seed resets once itself
    rewards = []
    for _ in range(200):
        observation, reward, *_ = plain.step(policy.act(observation).numpy())
        rewards.append(float(reward))
    assert_close(rollout["next", "reward"][:, 0], torch.tensor(rewards))


def test_wrong_input_is_an_error(policy):
    with pytest.raises(KeyError, match="observation"):
        policy(TensorDict(state=torch.zeros(3)))
    with pytest.raises(OffbeatError, match=r"\(\.\.\., 3\), not \(5, 1\)"):
        policy.act(torch.zeros(5, 1))


@pytest.mark.parametrize("values", [[1.0, 2.0], [3e38, 3e38], [1.0, np.nan], [np.inf, -np.inf]])
def test_the_quick_check_for_finite_values_agrees_with_the_plain_one(values):
    values = torch.tensor(values)
    assert _is_finite(values) == values.isfinite().all()


def test_other_files_are_refused(path):
    tensors = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file(tensors, path, {"policy": json.dumps({"format": 99})})
    with pytest.raises(OffbeatError, match="format version 99"):
        load_policy(path)
    torch.save(tensors, path)
    with pytest.raises(OffbeatError, match="not an Offbeat policy"):
        load_policy(path)
    with pytest.raises(OffbeatError, match="no policy at"):
        load_policy(path.with_name("absent"))


def test_scalers_map_both_ways():
    batch, scalers = random_batch(100), Scalers(4, [0.0, -30.0], [10.0, -10.0])
    batch["observation"] = batch["observation"] * 50 + 7
    batch["observation"][:, 0] = 0.1
    unit = batch["action"]
    batch["action"] = scalers.user_action(unit)
    scalers.standardize(batch["observation"])
    scaled = scalers(batch)
    assert_close(scalers.user_action(torch.tensor([-1.0, 1.0])), torch.tensor([0.0, -10.0]))
    assert_close(scaled["action"], unit)
    assert_close(scaled["observation"].mean(0), torch.zeros(4))
    assert_close(scaled["observation"].std(0, correction=0), torch.tensor([0.0, 1, 1, 1]))
    assert_close(scaled["next", "observation"], scalers.observation(batch["next", "observation"]))
