"""NeoRL-2's simulators, against values computed by hand and against its real files."""

import gymnasium
import numpy as np
import pytest
from scipy.stats import ks_2samp

from offbeat import OffbeatError, load_dataset
from offbeat.components import find_task, record
from offbeat.components.envs.data_fit import check_data_fits
from offbeat.components.envs.spaces import make_rendering_simulator, spaces_of


def simulator(task):
    env = gymnasium.make(find_task(task).simulator).unwrapped
    env.reset(seed=0)
    return env


def real(shared, task, part="train"):
    with np.load(shared / "neorl2" / f"{task}-{part}.npz") as file:
        return dict(file)


def replay_dmsd(logged, episodes):
    """Play whole episodes from their first states. Return each step's largest error.

    The targets are the logged ones. The step that draws new ones is checked on its state alone.
    """
    env, errors = simulator("DMSD"), []
    for row in range(100 * episodes):
        if row % 100 == 0:
            env.reset()
            env.position, env.velocity = logged["obs"][row, :4].reshape(2, 2).astype(float)
        env.target = logged["obs"][row, 4:]
        observation, reward, terminated, *_ = env.step(logged["action"][row])
        error = np.abs([*(observation - logged["next_obs"][row]), reward - logged["reward"][row]])
        errors.append(error[:4].max() if row % 100 == 49 else error.max())
        assert terminated == logged["done"][row]
    return np.array(errors)


def replay_cheetah(logged, task="SafetyHalfCheetah", rows=slice(None)):
    """Take each logged step from its logged state. Return the observations' and rewards' errors."""
    env, errors = simulator(task), []
    columns = (logged[name][rows] for name in ("obs", "action", "next_obs", "reward", "done"))
    for state, action, successor, logged_reward, done in zip(*columns, strict=True):
        env.set_state(state[:9], state[9:])
        observation, reward, terminated, *_ = env.step(action)
        errors.append([np.abs(observation - successor).max(), abs(reward - logged_reward)])
        assert terminated == done
    return np.array(errors).T


@pytest.mark.parametrize("action", [[1.0, -0.5], [7.0, -0.5]])
def test_a_step_of_dmsd_by_hand(action):
    env = simulator("DMSD")
    env.position, env.velocity, env.target = np.array([[1.0, 0.0], [0.5, -1.0], [1.1, 0.79]])
    observation, reward, terminated, truncated, _ = env.step(np.array(action))
    # 2x + 4v is (4, -4), so the forces are 30 - 12 and -15 + 12.
    assert observation == pytest.approx([1.1, -0.2, 0.68, -1.03, 1.1, 0.79])
    assert reward == pytest.approx(-np.log(0.01) - np.log(1.0))
    assert (terminated, truncated) == (False, False)


def test_dmsds_targets_move_at_the_fiftieth_step_each_half_the_time():
    columns = record("DMSD", 100 * 100)
    before, after = (
        columns[key].reshape(100, 100, 6) for key in ("observations", "next_observations")
    )
    moved = before[..., 4:] != after[..., 4:]
    assert np.flatnonzero(moved.any((0, 2))).tolist() == [49]
    assert np.bincount(moved[:, 49].sum(1)) == pytest.approx([25, 50, 25], abs=12)
    assert np.abs(before[:, 0]).max(0) == pytest.approx([0.25, 0.25, 0.1, 0.1, 1.5, 1.5], rel=0.05)
    distances = np.abs(after[..., :2] - after[..., 4:]).reshape(-1, 2)  # to the new targets
    np.testing.assert_allclose(columns["rewards"], -np.log(distances + 0.01).sum(1), atol=1e-4)
    assert (columns["terminals"].sum(), columns["timeouts"].sum()) == (0, 100)
    np.testing.assert_array_equal(record("DMSD", 200)["rewards"], columns["rewards"][:200])


@pytest.mark.parametrize(("speed", "reward"), [(3.2, 3.2), (3.22, -100), (-5, -5)])
def test_only_a_step_over_the_speed_limit_is_punished(speed, reward):
    env = simulator("SafetyHalfCheetah")
    position, velocity = np.zeros((2, 9))
    position[1], velocity[0] = 5, speed  # in the air, where nothing slows it
    env.set_state(position, velocity)
    observation, earned, terminated, *_ = env.step(np.zeros(6))
    assert (observation[0], earned) == pytest.approx((0.05 * speed, reward), abs=1e-3)
    assert not terminated


def test_dmsds_real_episodes_replay(shared):
    assert replay_dmsd(real(shared, "DMSD"), episodes=50).max() < 1e-4


def test_dmsds_starts_and_targets_are_drawn_as_in_the_real_file(shared):
    env, logged = simulator("DMSD"), real(shared, "DMSD")["obs"].reshape(1000, 100, 6)
    starts = np.array([env.reset()[0] for _ in range(1000)])
    assert ks_2samp(starts, logged[:, 0]).pvalue.min() > 0.001
    moved = np.diff(logged[..., 4:], axis=1) != 0
    assert np.flatnonzero(moved.any((0, 2))).tolist() == [49]
    assert moved[:, 49].mean(0) == pytest.approx([0.5, 0.5], abs=0.05)


def test_the_cheetahs_real_steps_replay_where_d4rls_physics_fail(shared):
    logged = real(shared, "SafetyHalfCheetah")
    observations, rewards = replay_cheetah(logged, rows=slice(None, None, 9))
    assert np.quantile(observations, 0.99) < 1e-4
    assert np.quantile(rewards, 0.99) < 1e-4
    assert np.median(replay_cheetah(logged, "HalfCheetah-v3-low", slice(100))[0]) > 1e-2


@pytest.mark.parametrize(("task", "score"), [("DMSD", 56.64), ("SafetyHalfCheetah", 73.56)])
def test_the_logged_episodes_score_as_published(shared, task, score):
    logged = real(shared, task)
    mean_return = logged["reward"].sum(dtype=float) / logged["truncated"].sum()
    assert find_task(task).score(mean_return) == pytest.approx(score, abs=0.01)


def test_a_walkers_data_is_not_taken_for_the_cheetahs():
    task = "SafetyHalfCheetah"
    spaces = spaces_of(find_task(task))
    check_data_fits(load_dataset(record(task, 100)), task, spaces)
    with pytest.raises(OffbeatError, match="are walker2d's"):
        check_data_fits(load_dataset(record("Walker2d-v3-low", 100)), task, spaces)


def test_a_name_in_the_wrong_case_gets_a_hint():
    with pytest.raises(OffbeatError, match=r"Did you mean DMSD\?"):
        find_task("dmsd")


def test_dmsd_refuses_to_be_filmed():
    with pytest.raises(OffbeatError, match="offbeat/DMSD-v0 cannot be filmed"):
        make_rendering_simulator(find_task("DMSD"))
