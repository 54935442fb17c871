import gymnasium
import h5py
import mujoco
import numpy as np
import pytest

from offbeat.components import PolicySnapshot, find_task, record

JOBS = ("pen", "door", "hammer", "relocate")


def place_scene(env, job, file, row):
    """What a reset draws. Relocate's stored positions are unusable, and its observation is not."""
    model, data = env.model, env.data
    if job == "relocate":
        mujoco.mj_kinematics(model, data)
        palm, seen = data.site("S_grasp").xpos, file["observations"][row]
        model.body("Object").pos += palm - seen[30:33] - data.body("Object").xpos
        model.site("target").pos = palm - seen[33:36]
    elif job == "pen":
        model.body("target").quat = file["infos/desired_orien"][row]
    else:
        body, key = {"door": ("frame", "door_body_pos"), "hammer": ("nail_board", "board_pos")}[job]
        model.body(body).pos = file[f"infos/{key}"][row]
    mujoco.mj_kinematics(model, data)


def reward_errors(job, path):
    env, errors = gymnasium.make(find_task(f"{job}-expert-v1").simulator).unwrapped, []
    with h5py.File(path) as file:
        positions, velocities = (file[f"infos/{key}"][:].astype(float) for key in ("qpos", "qvel"))
        for row in np.flatnonzero(~file["timeouts"][:-1]) + 1:
            # After a step, MuJoCo's bodies and sites are still where the last substep began.
            env.data.qpos = positions[row] - env.model.opt.timestep * velocities[row]
            place_scene(env, job, file, row)
            env.data.qpos, env.data.qvel = positions[row], velocities[row]
            errors.append(abs(env.reward() - file["rewards"][row - 1]))
    return np.array(errors)


@pytest.mark.parametrize("job", JOBS)
def test_rewards_at_the_logged_next_states_are_the_logged_ones(shared, job):
    assert reward_errors(job, shared / "d4rl" / f"{job}-expert-v1.hdf5").max() < 1e-5


@pytest.mark.parametrize("job", JOBS)
def test_real_steps_replay(shared, job):
    env, errors = gymnasium.make(find_task(f"{job}-expert-v1").simulator).unwrapped, []
    with h5py.File(shared / "d4rl" / f"{job}-human-v1.hdf5") as file:
        env.reset(seed=0)
        env.data.qpos = file["infos/qpos"][0]
        place_scene(env, job, file, 0)
        for row in range(199):
            env.set_state(file["infos/qpos"][row], file["infos/qvel"][row])
            observation = env.step(file["actions"][row])[0]
            errors.append(np.abs(observation - file["observations"][row + 1]).max())
    assert np.quantile(errors, 0.95) < 1e-5


def expert_returns(job, path, steps):
    columns = record(f"{job}-expert-v1", steps, PolicySnapshot.load(path))
    ends = np.flatnonzero(columns["terminals"] | columns["timeouts"])
    return np.diff(columns["rewards"].cumsum(dtype=float)[ends], prepend=0)


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_the_files_own_expert_earns_d4rls_expert_return(shared, job):
    returns = expert_returns(job, shared / "d4rl" / f"{job}-expert-v1.hdf5", 60_000)
    assert find_task(f"{job}-expert-v1").score(returns.mean()) == pytest.approx(100, abs=12)


def test_a_dropped_pen_ends_the_episode():
    columns = record("pen-human-v1", 600)
    assert columns["terminals"].any()
    assert np.array_equal(columns["terminals"], columns["next_observations"][:, 26] < 0.075)
