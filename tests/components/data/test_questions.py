"""What a dataset asks before it is trained on, and what the answers do."""

import gzip

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch

from helpers import make_columns, small_plant
from offbeat import OffbeatError, load_dataset
from offbeat.components.data import columns
from offbeat.components.data.rewards import why_rewards_cannot_rank
from offbeat.components.outliers import extremes

PLANT = small_plant(episodes=40)
IS_LAST = PLANT["step"] == 19
NOISE = np.random.default_rng(0).normal(size=len(PLANT))


@pytest.mark.parametrize(
    "reward",
    [
        IS_LAST * (1 + PLANT["obs_0"].abs()),  # only at the end
        1.0 * (IS_LAST & (PLANT["episode"] == 7)),  # one success
        PLANT["reward"] + 100 * IS_LAST,  # a large bonus
        PLANT["reward"] - 1.5 * IS_LAST,  # a penalty within the usual range
        PLANT["reward"] - 50 * (PLANT["step"] == 0) + 40 * (IS_LAST & (PLANT["episode"] < 3)),
        NOISE + 3 * IS_LAST,  # a bonus within the noise
    ],
)
def test_a_final_reward_is_asked_about_and_then_learned_from(reward, caplog):
    table = PLANT.assign(reward=reward)
    (question,) = load_dataset(table).questions
    assert "data.last_rows=terminated" in question
    assert question in caplog.text

    ended = load_dataset(table, last_rows="terminated")
    assert ended[:]["next", "reward"][:, 0].tolist() == pytest.approx(list(reward), abs=1e-4)
    assert ended[:]["next", "terminated"][:, 0].tolist() == list(IS_LAST)
    assert not ended[:]["next", "truncated"].any()
    stopped = load_dataset(table, last_rows="truncated")
    assert (len(stopped), stopped.questions, ended.questions) == (760, [], [])
    assert load_dataset(table).source == stopped.source
    assert stopped.source.fingerprint != ended.source.fingerprint


@pytest.mark.parametrize(
    "reward",
    [PLANT["reward"], NOISE, PLANT["reward"] * ~IS_LAST - 5 * ~IS_LAST, 1.3 ** PLANT["step"]],
)
def test_an_ordinary_last_row_or_a_placeholder_raises_no_question(reward):
    assert load_dataset(PLANT.assign(reward=reward)).questions == []


def test_a_gap_is_not_an_end_and_a_closing_row_is_not_a_step():
    table = pd.DataFrame({"episode": 0, "step": [0, 1, 2, 5, 6, 7], "obs": range(6), "action": 1})
    table = table.assign(reward=[1, 2, 3, 4, 5, None], action=[1, 1, 1, 1, 1, None])
    following = load_dataset(table, last_rows="terminated")[:]["next"]
    assert following["reward"][:, 0].tolist() == [1, 2, 4, 5]
    assert following["terminated"][:, 0].tolist() == [False, False, False, True]
    assert following["observation"][-1].item() == 5


def test_time_outs_in_d4rls_layout_can_be_made_terminal():
    following = load_dataset(make_columns("..x.x.."), last_rows="terminated")[:]["next"]
    assert following["terminated"][:, 0].nonzero()[:, 0].tolist() == [2, 4]
    assert len(following) == 6  # the open tail is no end


@pytest.mark.parametrize(
    ("column", "row", "value", "lost"),
    [
        ("reward", 105, -999999, [105]),
        ("action_0", 105, 9, [105]),
        ("obs_0", 105, -8765, [104, 105]),
        ("obs_0", 100, 8765, [100]),  # an episode's first
        ("obs_0", 119, 8765, [118]),  # its final observation
    ],
)
def test_an_outlier_is_named_and_can_be_kept_or_cut(column, row, value, lost):
    table = PLANT.copy()
    table.loc[row, column] = value
    table.to_csv("plant.csv", index=False)
    (question,) = load_dataset("plant.csv").questions
    assert f"column '{column}' holds {value}" in question
    assert f"in row {row + 2}," in question

    kept, cut = (load_dataset("plant.csv", outliers=answer) for answer in ("keep", "cut"))
    assert (kept.questions, cut.questions, len(kept)) == ([], [], 760)
    assert sorted(set(kept.source_rows) - set(cut.source_rows)) == [row + 2 for row in lost]
    assert cut.dropped["outlier"] == len(lost)
    assert cut.source.fingerprint != kept.source.fingerprint
    steps = cut[:]
    goes_on = ~steps["next", "done"][:-1, 0]
    assert torch.equal(
        steps["next", "observation"][:-1][goes_on], steps["observation"][1:][goes_on]
    )
    assert torch.equal(steps["next", "done"], steps["next", "truncated"])


def test_a_rare_crashs_penalty_is_no_outlier():
    crashed = IS_LAST & (PLANT["episode"] < 2)
    table = PLANT.assign(terminated=crashed, reward=PLANT["reward"] - 1e4 * crashed)
    assert load_dataset(table).questions == []


def test_a_code_among_a_few_terminal_rewards_is_named():
    table = PLANT[:200].copy()
    table.loc[19, "reward"] = -9999
    assert "holds -9999 in row 19," in load_dataset(table, last_rows="terminated").questions[0]


def test_an_unknown_answer_is_refused():
    with pytest.raises(OffbeatError, match="keep or cut, not clip"):
        load_dataset(PLANT, outliers="clip")


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"reward": 0}, "every reward is 0"),
        ({"reward": 3}, "every reward is 3"),
        ({"reward": 0, "terminated": PLANT["obs_0"] > 1}, "every reward is 0"),
        ({"reward": 3, "terminated": True}, "every reward is 3"),
        ({"reward": PLANT["step"]}, "every episode has the same rewards in the same order"),
        (
            {"reward": 1, "terminated": IS_LAST},
            "every episode has the same rewards in the same order",
        ),
        ({"reward": 1, "terminated": PLANT["obs_0"] > 1}, None),  # lasting longer pays
        ({}, None),
    ],
)
def test_rewards_that_cannot_rank_policies(changes, why):
    assert why_rewards_cannot_rank(load_dataset(PLANT.assign(**changes))[:]) == why


def test_data_behind_an_hdf5_link_is_part_of_the_fingerprint():
    arrays, fingerprints = make_columns("...x...x"), set()
    with h5py.File("main.h5", "w") as file:
        file.update(arrays | {"rewards": h5py.ExternalLink("part.h5", "rewards")})
    for sign in (1, -1, 1):
        with h5py.File("part.h5", "w") as file:
            file["rewards"] = sign * arrays["rewards"]
        fingerprints.add(load_dataset("main.h5").source.fingerprint)
    assert len(fingerprints) == 2


@pytest.mark.parametrize("file", ["log.csv.gz", "log.parquet", "log.npz"])
def test_the_memory_guard_counts_a_file_as_it_unpacks(file, monkeypatch):
    rows = 100_000
    arrays = {"episode": np.zeros(rows, "i1"), "action": np.zeros(rows, "i1")}
    arrays |= {"reward": np.zeros(rows, "i1"), "obs": np.zeros((rows, 20), "i1")}
    if file.endswith("gz"):
        header = ",".join(["episode,action,reward", *(f"obs_{i}" for i in range(20))])
        with gzip.open(file, "wt") as text:
            text.write(header + ("\n0" + ",0" * 22) * rows)
    elif file.endswith("npz"):
        np.savez_compressed(file, **arrays)
    else:
        vectors = pa.FixedSizeListArray.from_arrays(arrays["obs"].ravel(), 20)
        pyarrow.parquet.write_table(pa.table(arrays | {"obs": vectors}), file)
    monkeypatch.setattr(columns, "free_memory", lambda: load_size(rows))
    with pytest.raises(OffbeatError, match="GB of memory"):
        load_dataset(file)


def load_size(rows):
    """The bytes of the transitions alone."""
    return rows * 4 * (2 * 20 + 2)


@pytest.mark.parametrize("rows", [1, 255, 256, 1000])
def test_the_extremes_of_folded_rows_are_numpys(rows):
    values = np.random.default_rng(rows).normal(size=(rows, 3))
    assert np.array_equal(extremes(values), [values.min(0), values.max(0)])
