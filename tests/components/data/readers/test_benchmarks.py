"""AntMaze's and NeoRL's episode rules."""

import numpy as np
import pytest
import torch

from helpers import make_columns, neorl_arrays
from offbeat import OffbeatError, load_dataset
from offbeat.components import ImaginedEnv, WorldEnsemble, record, termination_rule
from offbeat.components.analysis.profile.dataset_profile import Episodes


def test_an_ant_goes_on_after_the_goal_and_a_history_does_not():
    columns = make_columns("..TT..x.T..", sizes=(29, 8)) | {"infos/goal": np.zeros((11, 2))}
    columns["observations"] /= 10
    columns["rewards"] = columns["terminals"].astype(float)
    steps = load_dataset(columns)[:]
    after, kept = steps["next"], [0, 1, 2, 3, 4, 5, 7, 8, 9]
    assert (10 * steps["observation"][:, 0]).round().tolist() == kept
    assert (10 * after["observation"][:, 0]).round().tolist() == [row + 1 for row in kept]
    assert after["terminated"][:, 0].tolist() == [row in (2, 3, 8) for row in kept]
    assert torch.equal(after["observed"], ~after["terminated"])
    episodes = Episodes.of(steps)
    assert (episodes.returns.tolist(), episodes.lengths.tolist()) == ([1, 1], [6, 3])

    rule = termination_rule("antmaze-umaze-v2")
    env = ImaginedEnv(
        WorldEnsemble(1, 29, 8), steps, [-1] * 8, [1] * 8, step_limit=9, terminates=rule
    )
    starts = env.reset(steps[[0] * 200].empty())["start"].unique()
    assert [kept[start] for start in starts] == [0, 1, 2, 7, 8]


@pytest.mark.parametrize("name", ["umaze", "medium-play", "large-diverse"])
def test_no_transition_crosses_an_ants_reset(shared, name):
    dataset = load_dataset(shared / "d4rl" / f"antmaze-{name}-v0.hdf5")
    moves = dataset[:]["next", "observation"][:, :2] - dataset[:]["observation"][:, :2]
    assert moves.norm(dim=-1).max() < 0.5
    assert (dataset.rows_dropped, len(dataset.notes)) == ((2, 0) if name == "umaze" else (3, 1))


@pytest.mark.parametrize(("task", "steps"), [("Hopper-v3-low", 300), ("HalfCheetah-v3-low", 1100)])
def test_neorls_done_is_split_by_the_episodes_length(task, steps):
    arrays, expected = neorl_arrays(steps, task), load_dataset(record(task, steps))[:]
    np.savez("neorl.npz", **arrays)
    torch.testing.assert_close(load_dataset("neorl.npz")[:].to_dict(), expected.to_dict())
    assert bool(expected["next", "terminated"].any()) == (task == "Hopper-v3-low")
    with pytest.raises(OffbeatError, match="'done' and 'index' disagree"):
        load_dataset(arrays | {"index": arrays["index"] - 1})
