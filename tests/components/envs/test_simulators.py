import sys

import gymnasium
import h5py
import numpy as np
import pytest
import torch
from torchrl.envs import check_env_specs

from helpers import make_columns, python
from offbeat import OffbeatError, load_dataset, make_env
from offbeat.components import Evaluation, Policy, Scalers, TanhGaussianActor, find_task, record
from offbeat.components.data.readers.hdf5 import write_replica
from offbeat.components.envs import data_fit as fit
from offbeat.components.envs.spaces import spaces_of
from offbeat.components.envs.tasks import BENCHMARKS

STOCK = {"hopper": "Hopper-v4", "halfcheetah": "HalfCheetah-v4", "walker2d": "Walker2d-v4"}


def check_data_fits(dataset, name):
    fit.check_data_fits(dataset, name, spaces_of(find_task(name)))


def replay(simulator, path):
    """Errors of the next observation and the reward, and whether the flags agree."""
    env = gymnasium.make(simulator).unwrapped
    env.reset(seed=0)
    with h5py.File(path) as file:
        names = ("infos/qpos", "infos/qvel", "actions", "next_observations", "rewards", "terminals")
        rows = list(zip(*(file[name][:] for name in names), strict=True))
    errors = []
    for position, velocity, action, successor, reward, terminal in rows:
        if "Cheetah" in simulator or np.abs(velocity).max() < 10:  # else it was stored clipped
            env.set_state(position, velocity)
            observation, earned, ended, *_ = env.step(action)
            errors.append(
                [np.abs(observation - successor).max(), abs(earned - reward), ended != terminal]
            )
    assert len(errors) > len(rows) / 4
    return np.array(errors).T


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize("robot", STOCK)
def test_real_steps_replay_where_gymnasiums_robots_fail(shared, robot):
    path = shared / "d4rl" / f"{robot}_medium-v2.hdf5"
    observations, rewards, flags = replay(find_task(f"{robot}-medium-v2").simulator, path)
    assert np.quantile(observations, 0.99) < 1e-4
    assert np.quantile(rewards, 0.99) < 1e-4
    assert not flags.any()
    assert np.median(replay(STOCK[robot], path)[0]) > 1e-3


def test_hoppers_torso_weighs_as_the_old_capsule_did():
    model = gymnasium.make("offbeat/Hopper-v2").unwrapped.model
    assert model.body("torso").mass[0] == pytest.approx(1000 * np.pi * 0.05**2 * 2 * (0.2 + 0.025))


@pytest.mark.parametrize("simulator", BENCHMARKS)
def test_make_env_meets_torchrls_contract_and_leaves_no_file(simulator, tmp_path):
    env = make_env(simulator)
    check_env_specs(env)
    assert env.reset()["observation"].dtype == torch.float32
    limits = {
        "Pen": 100,
        "Door": 200,
        "Hammer": 200,
        "Relocate": 200,
        "AntMazeUmaze": 700,
        "DMSD": 100,
    }
    assert env.spec.max_episode_steps == limits.get(env.spec.name, 1000)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("halfcheetah-random-v2", -280.178953, 12135.0),
        ("hopper-medium-replay-v2", -20.272305, 3234.3),
        ("offbeat/Walker2d-v2", 1.629008, 4592.3),
        ("pen-human-v1", 96.262799, 3076.833102),
        ("hammer-cloned-v1", -274.856578, 12794.134825),
        ("door-expert-v1", -56.512833, 2880.569309),
        ("relocate-human-v1", -6.425911, 4233.877798),
        ("antmaze-large-play-v2", 0, 1),
        ("HalfCheetah-v3-low", -298, 12284),
        ("Hopper-v3-medium", 5, 3294),
        ("Walker2d-v3-high", 1, 5143),
        ("DMSD", 30.60, 849.51),
        ("SafetyHalfCheetah", -283, 2507),
    ],
)
def test_scores_are_d4rls(name, low, high):
    assert [find_task(name).score(value) for value in (low, high)] == pytest.approx([0, 100])


def test_a_name_never_imports_a_module():
    with pytest.raises(OffbeatError, match="neither a known dataset"):
        make_env("this:Pendulum-v1")


def test_importing_offbeat_registers_simulators_without_loading_torch(tmp_path):
    program = (
        "import sys, gymnasium, offbeat; gymnasium.make('offbeat/Walker2d-v2').reset();"
        "print(sorted({'torch', 'hydra', 'wandb'} & set(sys.modules)))"
    )
    assert python("-c", program, cwd=tmp_path).stdout.strip() == "[]"


def test_another_robots_data_is_refused(tmp_path):
    with pytest.raises(OffbeatError, match=r"'observations' has rows of shape \(17,\).*\(11,\)"):
        check_data_fits(load_dataset(make_columns("..T", sizes=(17, 6))), "hopper-medium-v2")
    with pytest.raises(OffbeatError, match=r"'actions' has rows of shape \(2,\).*\(3,\)"):
        check_data_fits(load_dataset(make_columns("..T", sizes=(11, 2))), "hopper-medium-v2")
    write_replica(tmp_path / "w.hdf5", record("walker2d-random-v2", 9), "walker2d-random-v2", {})
    with pytest.raises(OffbeatError, match="holds walker2d-random-v2"):
        check_data_fits(load_dataset(tmp_path / "w.hdf5"), "halfcheetah-random-v2")


@pytest.mark.parametrize(
    ("robot", "other"), [("halfcheetah", "walker2d"), ("walker2d", "halfcheetah")]
)
def test_robots_of_one_shape_are_told_apart(shared, robot, other):
    real = load_dataset(shared / "d4rl" / f"{robot}_medium-v2.hdf5")
    for dataset in (real, load_dataset(record(f"{robot}-random-v2", 3000))):
        check_data_fits(dataset, f"{robot}-medium-v2")
        with pytest.raises(OffbeatError, match=f"are {robot}'s"):
            check_data_fits(dataset, f"{other}-medium-v2")


def test_evaluation_is_repeatable_and_leaves_training_alone():
    policy = Policy(TanhGaussianActor(11, 3, (8,)), Scalers(11, [-1] * 3, [1] * 3))
    state, evaluation = torch.get_rng_state(), Evaluation("hopper-medium-v2", episodes=2, seed=5)
    metrics = evaluation(policy)
    assert torch.equal(torch.get_rng_state(), state)
    assert metrics == evaluation(policy) != Evaluation("hopper-medium-v2", 2, seed=6)(policy)
    assert metrics["return_std"] > 0
    assert metrics["return"] == pytest.approx(metrics["length"], rel=0.2)  # paid 1 a step to stand
    assert metrics["score"] == pytest.approx(100 * (metrics["return"] + 20.272305) / 3254.572305)


@pytest.mark.parametrize("robot", ["HalfCheetah", "Hopper", "Walker2d"])
def test_neorls_robots_are_d4rls_with_the_x_position_first(robot):
    neorl, d4rl = record(f"{robot}-v3-low", 100), record(f"offbeat/{robot}-v2", 100)
    np.testing.assert_array_equal(neorl["observations"][:, 1:], d4rl["observations"])
    np.testing.assert_array_equal(neorl["rewards"], d4rl["rewards"])
    if robot != "Hopper":
        other = {"HalfCheetah": "Walker2d", "Walker2d": "HalfCheetah"}[robot]
        with pytest.raises(OffbeatError, match=f"are {robot.lower()}'s"):
            check_data_fits(load_dataset(neorl), f"{other}-v3-low")


def test_another_mazes_data_is_refused(shared):
    dataset = load_dataset(shared / "d4rl" / "antmaze-umaze-v0.hdf5")
    check_data_fits(dataset, "antmaze-umaze-v2")
    with pytest.raises(OffbeatError, match="inside the walls of antmaze-medium-play-v2"):
        check_data_fits(dataset, "antmaze-medium-play-v2")


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "offbeat.components.envs.adroit", raising=False)
    monkeypatch.setitem(sys.modules, "gymnasium_robotics.envs", None)
    with pytest.raises(OffbeatError, match=r'pip install "\.\[adroit\]"'):
        make_env("pen-human-v1")
