import gymnasium
import h5py
import numpy as np
import pytest

from offbeat.components import PolicySnapshot, find_task, record
from offbeat.components.envs.mazes import MAZES


def test_the_walls_are_gymnasiums():
    maps = pytest.importorskip("gymnasium_robotics.envs.maze.maps")
    theirs = {"umaze": maps.U_MAZE, "medium": maps.MEDIUM_MAZE, "large": maps.LARGE_MAZE}
    assert {name: maze.walls.tolist() for name, maze in MAZES.items()} == theirs


@pytest.mark.parametrize("name", ["umaze", "medium-play", "large-diverse"])
def test_real_steps_replay(shared, name):
    env, errors = gymnasium.make(find_task(f"antmaze-{name}-v2").simulator).unwrapped, []
    with h5py.File(shared / "d4rl" / f"antmaze-{name}-v0.hdf5") as file:
        observations, actions = file["observations"][:700], file["actions"][:699]
    for now, action, following in zip(observations, actions, observations[1:], strict=False):
        env.set_state(now[:15], now[15:])
        errors.append(np.abs(env.step(action)[0] - following).max())
    assert np.median(errors) < 2e-4


@pytest.mark.parametrize(
    ("maze", "goal"), [("Umaze", (0, 8)), ("Medium", (20, 20)), ("Large", (32, 24))]
)
def test_only_the_hidden_goal_pays_and_ends(maze, goal):
    env = gymnasium.make(f"offbeat/AntMaze{maze}-v2").unwrapped
    goals = np.array([(env.reset(seed=seed), env.goal)[1] for seed in range(200)]) - goal
    assert 0 < goals.min() < goals.max() < 1.5
    assert goals.mean(0) == pytest.approx([0.75, 0.75], abs=0.07)
    for distance, outcome in [(0.4, (1, True)), (0.6, (0, False))]:
        upside_down = [env.goal[0] - distance, env.goal[1], 0.75, 0, 1, 0, 0, *env.init_qpos[7:]]
        env.set_state(np.array(upside_down), env.init_qvel)
        assert env.step(np.zeros(8))[1:3] == outcome


def successes(shared, steps):
    policy = PolicySnapshot.load(shared / "policies" / "antmaze_umaze_dapg_10.npz")
    columns = record("antmaze-umaze-v2", steps, policy)
    return columns["rewards"][columns["terminals"] | columns["timeouts"]]


@pytest.mark.slow
def test_d4rls_policy_succeeds_about_as_often_as_published(shared):
    assert successes(shared, 100_000).mean() == pytest.approx(0.84, abs=0.07)
