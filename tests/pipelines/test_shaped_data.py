"""The shape of the data's observations goes through a run, to its policy and its simulator."""

import json
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from helpers import COMMANDS, TINY, TINY_MINE, TINY_NEUBAY, offbeat, refusal
from offbeat import OffbeatError, load_policy
from offbeat.components import Evaluation, Policy, Scalers, TanhGaussianActor
from offbeat.components.envs.spaces import flatten_spaces

SEEN = {"flow": np.float32([0.1]), "level": np.float32([[0.2, 0.3], [0.4, 0.5]]), "mode": 2}
SHAPE = {"mode": (), "level": (2, 2), "flow": (1,)}  # Gymnasium sorts the keys the other way
VECTOR = [2, 0.2, 0.3, 0.4, 0.5, 0.1]


class Still(gymnasium.Env):
    """Always observes the same, and pays the action."""

    observation_space = Dict(flow=Box(0, 1, (1,)), level=Box(0, 1, (2, 2)), mode=Discrete(3))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {key: np.copy(value)[()] for key, value in SEEN.items()}, {}

    def step(self, action):
        return self.reset()[0], float(action[0]), False, False, {}


@pytest.fixture(autouse=True)
def registered():
    gymnasium.register("Still-v0", Still, max_episode_steps=1)
    yield
    del gymnasium.registry["Still-v0"]


def write_log(shape, rows=200):
    rng = np.random.default_rng(0)
    with h5py.File("log.hdf5", "w") as file:
        group = file.create_group("observations", track_order=True)
        group.update({key: rng.normal(size=(rows, *sizes)) for key, sizes in shape.items()})
        file["actions"], file["rewards"] = rng.uniform(-1, 1, (2, rows))
        file["terminals"], file["timeouts"] = np.zeros(rows, bool), np.arange(rows) % 20 == 19


def untrained(shape):
    actor = TanhGaussianActor(6, 1, [8])
    torch.nn.init.normal_(actor.network.head.weight)
    return Policy(actor, Scalers(6, [-1], [1]), observation_shape=shape).requires_grad_(False)


def test_a_simulator_is_flattened_in_the_order_of_the_policys_data():
    policy = untrained(SHAPE)
    expected = policy.act(VECTOR).item()
    assert Evaluation("Still-v0", episodes=1)(policy)["return"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("algorithm", "tiny"),
    [
        ("swdg", TINY),
        pytest.param("neubay", (*TINY_NEUBAY, "world.lr=0.02"), marks=pytest.mark.slow),
        pytest.param("mytd3bc", TINY_MINE, marks=pytest.mark.slow),
    ],
)
def test_a_run_on_dictionaries_is_scored_and_acts_on_them(algorithm, tiny):
    write_log(SHAPE)
    settings = ("data.path=log.hdf5", "eval.env=Still-v0", "eval.episodes=1", "train.updates=2")
    offbeat(*COMMANDS[algorithm], "--config-name=custom", *tiny[2:], *settings, "run_dir=run")
    policy = load_policy("run")
    assert (policy.observation_shape, policy.action_shape) == (SHAPE, ())
    outcome = policy.act(SEEN)
    action = outcome[0] if algorithm == "neubay" else outcome
    assert json.loads(Path("run/result.json").read_text())["return"] == pytest.approx(action.item())


def test_data_of_another_structure_is_refused_before_training_or_ranking(capsys):
    write_log({"a": (2,), "b": (4,)})
    training = ("swdg", "--config-name=custom", "data.path=log.hdf5", "eval.env=Still-v0")
    assert "the data has a dictionary of a (2,), b (4,)" in refusal(capsys, *training)
    untrained({"b": (4,), "a": (2,)}).save("policy")
    assert "in the same order" in refusal(capsys, "rank", "policy", "--data", "log.hdf5")
    assert not Path("runs").exists()


@pytest.mark.parametrize("shape", [SHAPE | {"level": (4,)}, {"a": (2,), "b": (4,)}, (2, 3)])
def test_a_simulator_of_the_same_size_and_another_structure_is_refused(shape):
    with pytest.raises(OffbeatError, match=r"Still-v0 observes a dictionary of flow \(1,\)"):
        Evaluation("Still-v0", episodes=1)(untrained(shape))


def test_a_discrete_entry_is_a_number_or_one_hot_as_the_tables_columns_are():
    names = [*(f"level_{place}" for place in range(4)), "flow"]
    as_number = flatten_spaces(Still(), ["mode", *names])
    assert as_number.reset()[0].tolist() == pytest.approx(VECTOR)
    one_hot = flatten_spaces(Still(), ["mode_0", "mode_1", "mode_2", *names])
    assert one_hot.reset()[0].tolist() == pytest.approx([0, 0, 1, *VECTOR[1:]])
