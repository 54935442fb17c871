"""Single, stacked and nested observations, from every source."""

import numpy as np
import pandas as pd
import pytest
from tensordict import TensorDict

from offbeat import OffbeatError, load_dataset
from offbeat.components.data.readers.layout import match_keys
from small_log import (
    ACTION,
    EPISODE,
    NEXT_OBS,
    OBS,
    REWARD,
    TERMINATED,
    TRUNCATED,
    assert_is_the_log,
    in_array_files,
    in_csv,
    in_frames,
)

D4RL = {"actions": ACTION, "rewards": REWARD, "terminals": TERMINATED, "timeouts": TRUNCATED}


def stacked(values):
    return values.reshape(16, 2, 3)


def nested(values):
    """The keys are out of order, which must not matter."""
    arm = {"grip": values[:, 4], "angles": values[:, :4].reshape(16, 2, 2)}
    return {"goal": values[:, 5:], "arm": arm}


@pytest.mark.parametrize(
    ("arrange", "shape"),
    [
        (np.array, None),
        (stacked, (2, 3)),
        (nested, {"arm": {"angles": (2, 2), "grip": ()}, "goal": (1,)}),
    ],
)
def test_every_source_gives_the_same_vectors_and_shape(arrange, shape):
    now, after = arrange(OBS), arrange(NEXT_OBS)
    d4rl = D4RL | {"observations": now, "next_observations": after}
    table = d4rl | {"episode": EPISODE}
    ends = {"reward": REWARD, "terminated": TERMINATED, "truncated": TRUNCATED}
    torchrl = {"observation": now, "action": ACTION, "next": {"observation": after} | ends}

    def sources():
        yield from in_array_files(d4rl)
        yield from in_array_files(table)
        yield from in_frames(table)
        yield TensorDict(torchrl, [16])
        yield load_dataset(d4rl)

    for source in sources():
        dataset = load_dataset(source)
        assert_is_the_log(dataset, successors=True)
        assert (repr(dataset.observation_shape), dataset.action_shape) == (repr(shape), None)
    assert_is_the_log(load_dataset(in_csv(table)), successors=True)


def test_a_frame_may_hold_a_matrix_in_each_cell():
    frame = pd.DataFrame({"obs": list(stacked(OBS)), "action": list(ACTION), "reward": REWARD})
    dataset = load_dataset(frame.assign(episode=EPISODE, terminated=TERMINATED), warn=False)
    assert_is_the_log(dataset, successors=False)
    assert dataset.observation_shape == (2, 3)


def test_single_numbers_are_vectors_of_one():
    single = D4RL | {"observations": OBS[:, 0], "actions": ACTION[:, 0]}
    tianshou = {"obs": OBS[:, 0], "act": ACTION[:, 0], "rew": REWARD}
    tianshou |= {"terminated": TERMINATED, "truncated": TRUNCATED}
    for source, shape in [(single, ()), (tianshou, ()), (single | {"episode": EPISODE}, None)]:
        dataset = load_dataset(source, warn=False)
        np.testing.assert_array_equal(dataset[:]["observation"], OBS[~TRUNCATED, :1])
        np.testing.assert_array_equal(dataset[:]["action"], ACTION[~TRUNCATED, :1])
        assert (dataset.observation_shape, dataset.action_shape) == (shape, shape)


def test_only_a_whole_array_or_group_has_a_shape():
    table = D4RL | {"episode": EPISODE, "seen": nested(OBS), "Flow kg/h": OBS[:, 0]}
    for observations, shape in [
        ("seen/arm", {"angles": (2, 2), "grip": ()}),
        ("seen/arm/angles", (2, 2)),
        (["seen/arm/angles_0", "seen/arm/angles_1"], None),
        ("Flow kg/h", None),
    ]:
        dataset = load_dataset(table, columns={"observations": observations}, warn=False)
        assert dataset.observation_shape == shape


def test_entries_that_do_not_go_together_are_named():
    for change, message in [
        ({"observations": {"a": OBS, "b": OBS[:9]}}, r"'observations/b' has shape \(9, 6\)"),
        ({"observations": {"a": OBS}, "next_observations": {"b": OBS}}, "has the entries {'b'"),
    ]:
        with pytest.raises(OffbeatError, match=message):
            load_dataset(D4RL | change)


def test_a_groups_members_are_matched_to_a_simulators_keys():
    assert match_keys(["obs/goal_0", "obs/goal_1", "obs/arm"], ["arm", "goal"]) == ["goal", "arm"]
