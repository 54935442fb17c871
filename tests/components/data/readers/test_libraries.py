"""One small log, as each library stores it."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, ListStorage, ReplayBuffer, TensorDictReplayBuffer

from helpers import make_columns
from offbeat import OffbeatError, load_dataset
from offbeat.components.data.readers.arrays import read_arrays
from offbeat.components.data.readers.layout import Layout
from small_log import (
    ACTION,
    EPISODE,
    LAST,
    NEXT_OBS,
    OBS,
    REWARD,
    STEP,
    TERMINATED,
    TRUNCATED,
    assert_is_the_log,
    assert_same_transitions,
    in_array_files,
    in_csv,
    in_frames,
)

NEVER = np.zeros(16, bool)
PLURAL = {"observations": OBS, "actions": ACTION, "rewards": REWARD}
ENDS = {"terminated": TERMINATED, "truncated": TRUNCATED, "done": LAST}
AFTER = {"observation": NEXT_OBS, "reward": REWARD} | ENDS
ROOT = {"observation": OBS, "action": ACTION, "action_log_prob": -REWARD} | dict.fromkeys(
    ENDS, NEVER
)
TORCHRL = ROOT | {"next": {name: array.reshape(16, -1) for name, array in AFTER.items()}}
TIANSHOU = {"obs": OBS, "act": ACTION, "rew": REWARD, "obs_next": NEXT_OBS} | ENDS
SB3 = PLURAL | {"next_observations": NEXT_OBS, "dones": LAST, "timeouts": TRUNCATED}
EXPERT = {"obs": OBS, "actions": ACTION, "rewards": REWARD, "episode_starts": STEP == 0}
RLLIB = {"obs": OBS, "new_obs": NEXT_OBS, "actions": ACTION, "rewards": REWARD, "t": STEP}
RLLIB |= {"eps_id": 907 - EPISODE, "action_prob": REWARD, "prev_actions": -ACTION}
SCOPE_RL = {"state": OBS, "action": ACTION, "reward": REWARD, "pscore": REWARD}
SCOPE_RL |= {"done": LAST, "terminal": TRUNCATED}
NEORL_2 = {"obs": OBS, "action": ACTION, "next_obs": NEXT_OBS, "reward": REWARD}
NEORL_2 |= {"done": TERMINATED * 1.0, "truncated": TRUNCATED * 1.0}
LEROBOT = {"observation.state": OBS[:, :4], "observation.environment_state": OBS[:, 4:]}
LEROBOT |= {"action": ACTION, "episode_index": EPISODE, "frame_index": STEP, "timestamp": STEP / 30}
LEROBOT |= {"next.reward": REWARD, "next.done": LAST}


def without(arrays, *names):
    return {name: array for name, array in arrays.items() if name not in names}


@pytest.mark.parametrize(
    ("library", "arrays", "successors"),
    [
        ("TorchRL", TORCHRL, True),
        ("TorchRL", ROOT | {f"next_{name}": array for name, array in AFTER.items()}, True),
        ("TorchRL", ROOT | {f"next.{n}": a for n, a in without(AFTER, "truncated").items()}, True),
        ("d3rlpy 1", PLURAL | {"terminals": TERMINATED, "episode_terminals": LAST}, False),
        ("Stable Baselines", EXPERT, False),
        ("Stable Baselines3", SB3, True),
        ("Tianshou", TIANSHOU, True),
        ("Tianshou", without(TIANSHOU, "obs_next"), False),
        (
            "Tianshou",
            without(TIANSHOU, "terminated", "truncated")
            | {"info": {"TimeLimit.truncated": TRUNCATED}},
            True,
        ),
        ("RLlib", RLLIB | {"terminateds": TERMINATED, "truncateds": TRUNCATED}, True),
        ("SCOPE-RL", SCOPE_RL, False),
        ("LeRobot", LEROBOT | {"next.truncated": TRUNCATED}, False),
        ("NeoRL-2", NEORL_2, True),
        ("NeoRL-2", NEORL_2 | {"done": LAST}, True),
    ],
)
def test_a_layout_is_recognised_in_every_container(library, arrays, successors):
    for source in (*in_array_files(arrays), *in_frames(arrays), in_csv(arrays)):
        dataset = load_dataset(source, warn=False)
        assert_is_the_log(dataset, successors=successors)
        assert dataset.notes[0] == f"The columns are read in the layout of {library}."


def test_the_real_neorl_2_files_load_whole(shared):
    path = shared / "neorl2" / "DMSD-val.npz"
    steps, stored = load_dataset(path, warn=False)[:], np.load(path)
    np.testing.assert_array_equal(steps["next", "observation"], stored["next_obs"])
    assert (steps["next", "truncated"].sum(), steps["next", "terminated"].sum()) == (200, 0)


def test_neorl_2_may_terminate_on_the_last_step_allowed():
    done = LAST & (EPISODE < 2)
    after = load_dataset(NEORL_2 | {"done": done})[:]["next"]
    assert after["terminated"][:, 0].tolist() == done.tolist()


@pytest.mark.parametrize("kind", ["successors", "no successors", "ant", "repeats"])
def test_its_own_output_gives_the_same_transitions(kind):
    sizes = (29, 8) if kind == "ant" else (2, 1)
    columns = make_columns("..TT..x.T..B...", successors=kind == "successors", sizes=sizes)
    if kind == "ant":
        columns |= {"infos/goal": np.zeros((15, 2)), "observations": columns["observations"] / 10}
    if kind == "repeats":
        columns = {name: column[[0, 0, 0, *range(15)]] for name, column in columns.items()}
    dataset = load_dataset(columns, warn=False)
    assert ("episode" in dataset[:]) == (kind == "ant")
    for source in (dataset, dataset[:], dataset[:].flatten_keys(), dataset[:].to_dict()):
        assert_same_transitions(load_dataset(source, warn=False), dataset)


def test_torchrls_buffers_and_batch_dimensions():
    steps = TensorDict(TORCHRL, [16])
    flat = TensorDictReplayBuffer(storage=LazyTensorStorage(50))
    listed = ReplayBuffer(storage=ListStorage(50))
    for buffer in (flat, listed):
        buffer.extend(steps)
        assert_is_the_log(load_dataset(buffer), successors=True)

    batched = steps.reshape(2, 8)
    square = TensorDictReplayBuffer(storage=LazyTensorStorage(50, ndim=2))
    square.extend(batched)
    time_first = batched.permute(1, 0).refine_names("time", None)
    for source in (batched, square, time_first, *in_array_files(batched.numpy())):
        dataset = load_dataset(source)
        np.testing.assert_array_equal(dataset[:]["observation"], OBS)
        assert np.flatnonzero(dataset[:]["next", "truncated"]).tolist() == [7, 9, 15]
        assert np.flatnonzero(dataset[:]["next", "terminated"]).tolist() == [3]


def test_a_collectors_trajectories_are_gathered_and_their_padding_is_left_out():
    steps = TensorDict(TORCHRL | {"collector": {"traj_ids": EPISODE}}, [16])
    assert_is_the_log(load_dataset(steps[np.argsort(STEP, kind="stable")]), successors=True)
    padded = steps.new_zeros(3, 6).set(("collector", "mask"), torch.zeros(3, 6, dtype=torch.bool))
    steps["collector", "mask"] = torch.ones(16, dtype=torch.bool)
    padded[torch.tensor(EPISODE), torch.tensor(STEP)] = steps
    assert_is_the_log(load_dataset(padded), successors=True)


def ring(array, size, oldest=0):
    """A buffer of `size` slots, zero where unused, whose oldest row is at `oldest`."""
    unused = np.zeros((size - len(array), *array.shape[1:]), array.dtype)
    return np.roll(np.concatenate([array, unused]), oldest, axis=0)


@pytest.mark.parametrize(("size", "oldest", "pos"), [(20, 0, 16), (20, 0, None), (16, 5, 5)])
def test_stable_baselines3s_ring_is_unrolled(size, oldest, pos):
    arrays = {name: ring(array, size, oldest)[:, None] for name, array in SB3.items()}
    arrays |= {} if pos is None else {"pos": pos, "full": size == 16}
    for source in (*in_array_files(arrays), SimpleNamespace(**arrays, device="cpu")):
        assert_is_the_log(load_dataset(source), successors=True)


def test_stable_baselines3s_environments_are_kept_apart():
    arrays = {name: np.stack([array[:8], array[8:]], 1) for name, array in SB3.items()}
    steps = load_dataset(arrays)[:]
    np.testing.assert_array_equal(steps["next", "observation"], NEXT_OBS)
    assert np.flatnonzero(steps["next", "truncated"]).tolist() == [7, 9, 15]
    with pytest.raises(OffbeatError, match="column 'dones' does not say"):
        load_dataset(arrays | {"handle_timeout_termination": False})


def test_tianshous_rings_are_unrolled():
    stored = without(TIANSHOU, "obs_next")
    single = {"_meta": {name: ring(array, 16, 5) for name, array in stored.items()}}
    single |= {"last_index": np.array([4]), "_indices": np.arange(16)}
    rings = {n: np.concatenate([ring(a[:10], 10, 3), ring(a[10:], 10)]) for n, a in stored.items()}
    vector = {"_meta": rings, "last_index": np.array([2, 15]), "_offset": np.array([0, 10])}
    for arrays in (single, vector):
        for source in in_array_files(arrays):
            assert_is_the_log(load_dataset(source), successors=False)


@pytest.mark.parametrize("parts", [{"": OBS}, {"_0": OBS[:, :2], "_1": OBS[:, 2:]}])
def test_d3rlpy_2_has_arrays_for_each_episode(parts):
    arrays = {"num_episodes": 3, "version": "2.1"}
    for episode in range(3):
        rows = episode == EPISODE
        arrays |= {f"observations_{episode}{part}": values[rows] for part, values in parts.items()}
        arrays |= {f"actions_{episode}": ACTION[rows], f"rewards_{episode}": REWARD[rows, None]}
        arrays[f"terminated_{episode}"] = episode == 0
    for source in in_array_files(arrays):
        dataset = load_dataset(source, warn=False)
        assert_is_the_log(dataset, successors=False)
        assert "d3rlpy 2" in dataset.notes[0]
    with pytest.raises(OffbeatError, match="lacks the array 'actions_2'"):
        load_dataset(without(arrays, "actions_2"))
    with pytest.raises(OffbeatError, match="episode 1 differ in length"):
        load_dataset(arrays | {"actions_1": ACTION[:5], "actions_2": ACTION[:7]})


def test_d3rlpy_stored_each_reward_a_row_late_before_it_stored_a_version():
    arrays = PLURAL | {"terminals": TERMINATED, "episode_terminals": LAST, "discrete_action": False}
    assert_is_the_log(load_dataset(arrays | {"version": "1.0"}, warn=False), successors=False)
    after = load_dataset(arrays)[:]["next"]
    np.testing.assert_array_equal(after["reward"][:, 0], REWARD[STEP > 0])
    np.testing.assert_array_equal(after["observation"], OBS[STEP > 0])
    assert np.flatnonzero(after["terminated"]).tolist() == [2]


def test_ends_that_nothing_explains_are_not_made_terminations():
    equal_lengths = {name: array[4:] for name, array in EXPERT.items()}
    for arrays, columns, rows in [
        (equal_lengths | {"episode_returns": np.ones(2)}, {}, 10),
        (EXPERT, {"terminated": []}, 13),
        (LEROBOT, {}, 13),
    ]:
        after = load_dataset(arrays, columns=columns, warn=False)[:]["next"]
        assert (len(after), after["terminated"].sum()) == (rows, 0)
    with pytest.raises(OffbeatError, match="column 'dones' does not say"):
        load_dataset(RLLIB | {"dones": LAST})
    with pytest.raises(OffbeatError, match=r"data\.columns\.terminated=next\.success"):
        load_dataset(LEROBOT | {"next.success": TERMINATED})


def test_a_setting_overrides_one_role_and_successors_follow_the_observations():
    columns = {"observations": ["obs_3", "obs_1"], "reward": "cost"}
    after = load_dataset(TIANSHOU | {"cost": -REWARD}, columns=columns)[:]["next"]
    np.testing.assert_array_equal(after["observation"], NEXT_OBS[:, [3, 1]])
    np.testing.assert_array_equal(after["reward"][:, 0], -REWARD)
    np.testing.assert_array_equal(after["terminated"][:, 0], TERMINATED)
    partly_mapped = {"episode": [], "observations": "state"}
    assert_is_the_log(load_dataset(SCOPE_RL, columns=partly_mapped, warn=False), successors=False)


def test_a_mapping_that_is_whole_takes_nothing_from_the_library():
    columns = {"episode": [], "observations": "obs", "actions": "act", "reward": "rew"}
    dataset = load_dataset(TIANSHOU, columns=columns, warn=False)
    assert_is_the_log(dataset, successors=False)
    assert not [note for note in dataset.notes if "Tianshou" in note]


def test_a_table_with_no_reward_keeps_its_other_columns_for_one_to_be_computed():
    arrays = without(LEROBOT, "next.reward") | {"short": np.zeros(3), "ragged": [[1], [1, 2]] * 8}
    table, roles = read_arrays(arrays.items(), Layout())
    assert (roles["reward"], roles["episode"]) == ([], ["episode_index"])
    np.testing.assert_array_equal(table.numbers("timestamp"), STEP / 30)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_pickled_arrays_are_passed_over_and_never_loaded():
    np.savez("log.npz", **SCOPE_RL, info=Trap(), size=16, behavior_policy="random")
    assert_is_the_log(load_dataset("log.npz", warn=False), successors=False)
    np.savez("log.npz", **SCOPE_RL | {"terminal": Trap()})
    with pytest.raises(OffbeatError, match=r"'terminal' cannot be used.*pickled"):
        load_dataset("log.npz")
    assert not Path("unpickled").exists()
