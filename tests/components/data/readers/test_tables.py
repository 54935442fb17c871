"""Tables as people save them."""

import gzip
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from helpers import write_hdf5
from offbeat import OffbeatError, load_dataset

CLEAN = """episode,step,obs_10,obs_2,action_0,reward,terminated
0,0,1500.25,0.5,10,-1.5,false
0,1,1501.5,0.75,20,2,false
0,2,1502,-0.25,30,0.001,true
1,0,2500.5,1.5,40,4,false
1,1,2501.5,1.25,50,5,false
1,2,2502.5,1e-07,60,6,false
"""
HEADER, *ROWS = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def load(content=CLEAN, name="plant.csv", **columns):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_dataset(name, columns=columns)


def lines(*rows):
    return "\n".join(rows) + "\n"


def assert_same(dataset, expected):
    torch.testing.assert_close(dataset[:].to_dict(), expected[:].to_dict(), rtol=0, atol=0)


def test_a_clean_table_by_hand():
    dataset = load()
    steps, after = dataset[:], dataset[:]["next"]
    assert (dataset.observation_names, dataset.action_names) == (["obs_2", "obs_10"], ["action_0"])
    assert steps["observation"][:, 1].tolist() == [1500.25, 1501.5, 1502, 2500.5, 2501.5]
    assert after["observation"][:, 1].tolist() == [1501.5, 1502, 1502, 2501.5, 2502.5]
    assert steps["action"][:, 0].tolist() == [10, 20, 30, 40, 50]
    assert after["reward"][:, 0].tolist() == pytest.approx([-1.5, 2, 0.001, 4, 5])
    assert after["terminated"][:, 0].tolist() == [0, 0, 1, 0, 0]
    assert after["truncated"][:, 0].tolist() == [0, 0, 0, 0, 1]
    assert after["observed"][:, 0].tolist() == [1, 1, 0, 1, 1]
    assert (dataset.dropped, dataset.notes) == ({"no successor": 1}, [])
    assert dataset.source_rows.tolist() == [2, 3, 4, 5, 6]


SAVED = {
    "decimal commas": EUROPEAN,
    "quoted decimal commas": re.sub(r"[^;\n]+", r'"\g<0>"', EUROPEAN).replace(";", ","),
    "grouped thousands": re.sub(r"\b(\d)(\d{3})\b(?<!,001)", r"\1.\2", EUROPEAN),
    "spaced thousands": re.sub(r"\b(\d)(5\d\d)\b", "\\1\N{NO-BREAK SPACE}\\2", EUROPEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": ("Kessel 3, Temperatur in °C, geändert am Dienstag\n" + CLEAN).encode("cp1252"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": "A title\r" + CLEAN.replace("\n", "\r"),
    "an index": lines("," + HEADER, *(f"{i},{row}" for i, row in enumerate(ROWS))),
    "capitals and spaces": CLEAN.upper().replace(",", ", ").replace("_", " "),
    "a title": 'Plant 3; reward log, 2024\n\n"Two\nlines",x\n' + CLEAN,
    "Excel's hint": "sep=;\n" + EUROPEAN,
    "blank rows": lines("", HEADER, "", *ROWS[:2], ",,,,,,", "  ", ",,", *ROWS[2:], "", ""),
    "trailing separators": lines(HEADER, *(row + "," for row in ROWS)),
    "only true is written": CLEAN.replace("false", ""),
    "numbers as flags": CLEAN.replace("false", "0.00").replace("true", "1.00"),
    "German flags": EUROPEAN.replace("false", "FALSCH").replace("true", "WAHR"),
    "typeset minus": CLEAN.replace(",-", ",\N{MINUS SIGN}"),
    "interleaved": lines(HEADER, *(ROWS[i] for i in (0, 3, 4, 1, 5, 2))),
    "newest first": lines(HEADER, *(ROWS[i] for i in (2, 1, 0, 5, 4, 3))),
    "named episodes": lines(HEADER, *(("b2" if r[0] == "0" else "b10") + r[1:] for r in ROWS)),
    "times as steps": lines(HEADER, *(f"{r[:2]}2024-03-01 10:0{r[2]}:00{r[3:]}" for r in ROWS)),
    "NumPy's header": "# " + CLEAN,
    "quoted names": lines(", ".join(f'"{name}"' for name in HEADER.split(",")), *ROWS),
    "a footer": CLEAN + "Exported by the historian\n",
    "a last row that was cut short": CLEAN + "1,3,2503",
    "labels with a period": lines(HEADER, ROWS[0].replace("0", "0.", 1), *ROWS[1:]),
    "a row of units": lines(HEADER, ",s,m3/h,-,%,EUR,", *ROWS),
    "labels in two cases": lines(HEADER, *(k + r[1:] for k, r in zip("Aaabbb", ROWS, strict=True))),
    "a repeated row": lines(HEADER, *ROWS, ROWS[1]),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_buffer(way):
    assert SAVED[way] != CLEAN
    assert_same(load(SAVED[way]), load())


def test_every_format_gives_the_same_buffer():
    expected, frame = load(), pd.read_csv("plant.csv")
    arrays = {name: frame[name].to_numpy() for name in frame}
    vectors = {name: arrays[name] for name in ("episode", "step", "reward", "terminated")} | {
        "obs": frame[["obs_2", "obs_10"]].to_numpy(),
        "action": frame[["action_0"]].to_numpy(),
    }
    frame.to_parquet("a.parquet")
    frame.set_index(["episode", "step"]).to_parquet("indexed.parquet")
    nested = pd.DataFrame({name: list(values) for name, values in vectors.items()})
    nested.to_parquet("lists.parquet")
    np.savez("a.npz", **vectors, notes=np.arange(3))
    Path("a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    files = [write_hdf5("a.h5", vectors), "a.npz", "a.csv.gz", *Path().glob("*.parquet")]
    tensors = {name: torch.tensor(values) for name, values in vectors.items()}
    frames = [
        frame,
        frame.set_index("episode", drop=False),
        frame.set_index("step"),
        nested,
        pa.table(frame),
        frame.convert_dtypes(),
    ]
    for source in [*files, arrays, vectors, tensors, frame.to_dict("list"), *frames]:
        assert_same(load_dataset(source), expected)


def test_other_names_are_mapped_and_remembered():
    renamed = lines("Batch,t,Flow [l/min],Temp (°C),Valve,Profit,Trip", *ROWS)
    names = {"episode": "batch", "step": "t", "actions": "valve", "reward": "profit"}
    dataset = load(renamed, **names, observations=["temp*", "Flow [l/min]"], terminated="trip")
    assert_same(dataset, load())
    assert dataset.observation_names == ["Temp (°C)", "Flow [l/min]"]
    other = load(renamed, **names, observations="temp*")
    assert other.source.sha256 == dataset.source.sha256
    assert other.source.fingerprint != dataset.source.fingerprint
    assert other.notes == ["Columns that are not used: Flow [l/min], Trip."]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
@pytest.mark.parametrize("name", ["Temp (°C)", "Température", "Füllstand", "Cost €", "µ", "m³/h"])
@pytest.mark.parametrize("repeats", [1, 300])
def test_a_name_survives_its_encoding(name, encoding, repeats):
    content = EUROPEAN.replace("obs_2", name) + repeats * EUROPEAN.partition("\n")[2]
    assert load(content.encode(encoding), observations=name).observation_names == [name]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_an_accent_far_down_an_unused_column_does_no_harm(encoding):
    rows = (f"{row},{'x' * 1000}" for row in ROWS * 200)
    content = lines(HEADER + ",note", *rows).rstrip() + "é"
    assert_same(load(content.encode(encoding)), load())


def test_a_column_of_thousands_follows_the_others():
    assert load(EUROPEAN.replace(";20;", ";1.020;"))[:]["action"][:2, 0].tolist() == [10, 1020]


def test_d4rls_names_do_not_hide_an_episode_column():
    places, zeros = np.array([[0], [100], [1], [101]]), np.zeros(4)
    table = {"observations": places, "actions": places, "rewards": zeros, "episode": [0, 1] * 2}
    dataset = load_dataset(table | {"terminals": zeros, "timeouts": zeros})
    assert dataset[:]["next", "observation"].tolist() == [[1], [101]]


def walk(places, **columns):
    zeros = [0] * len(places)
    return load_dataset(
        {"episode": zeros, "obs": places, "action": zeros, "reward": zeros} | columns
    )


def test_with_no_step_column_a_rare_copy_is_dropped_and_a_plant_at_rest_is_kept():
    assert walk([1, 2, 2, 3])[:]["next", "observation"].tolist() == [[2], [3]]
    resting = walk([1, 2, 2, 2, 2])
    assert (len(resting), "rows 2, 3, 4" in resting.notes[0]) == (4, True)


@pytest.mark.parametrize(
    ("steps", "joined"),
    [
        ([0, 2, 4, 7, 9], [0, 1, 3]),
        ([0, 2, 4, 5], [2]),
        ([0, 0.8, 2.1, 2.9, 4, 6.1, 7], [0, 1, 2, 3, 5]),
        (pd.to_timedelta([0, 60, 121, 240], "s"), [0, 1]),
    ],
)
def test_only_rows_that_are_one_step_apart_are_joined(steps, joined):
    assert walk(range(len(steps)), step=steps)[:]["observation"][:, 0].tolist() == joined


def test_a_final_observation_may_close_one_recording_of_several_and_be_a_vector():
    table = {"obs": [1, 2, 7, 8], "action": [[0, 1], None] * 2, "reward": [1, None] * 2}
    for source in (table, pd.DataFrame(table), pa.table(table)):
        dataset = load_dataset(source, columns={"episode": []})
        assert dataset[:]["next", "observation"].tolist() == [[2], [8]]


def test_two_columns_may_name_an_episode_together():
    table = {"unit": [1, 2, 1, 2], "day": [5] * 4, "obs": [0, 7, 1, 8], "action": [0] * 4}
    dataset = load_dataset(table | {"reward": [0] * 4}, columns={"episode": ["unit", "day"]})
    assert dataset[:]["next", "observation"].tolist() == [[1], [8]]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("successors", [False, True])
def test_shuffled_repeated_and_missing_steps_make_no_false_transition(seed, successors):
    rng = np.random.default_rng(seed)
    places = [(episode, step) for episode in range(5) for step in range(rng.integers(1, 30))]
    present = [place for place in places if rng.random() > 0.2]
    repeats = [place for place in present if rng.random() < 0.2]
    episode, step = rng.permutation(present + repeats).T
    table = {"episode": episode, "step": step, "obs": 100 * episode + step, "action": step}
    table |= {"reward": step} | ({"next_obs": table["obs"] + 1} if successors else {})
    dataset = load_dataset(table)
    steps = dataset[:]
    expected = [(e, s) for e, s in present if successors or (e, s + 1) in present]
    assert steps["observation"][:, 0].tolist() == [100 * e + s for e, s in expected]
    assert torch.equal(steps["next", "observation"], steps["observation"] + 1)
    assert steps["next", "done"][:, 0].tolist() == [(e, s + 1) not in expected for e, s in expected]
    assert (dataset.rows_read, dataset.dropped["duplicate"]) == (len(step), len(repeats))
    assert [note.split()[0] for note in dataset.notes] == ["Duplicated", "Steps"]
    assert np.array_equal(table["obs"][dataset.source_rows], steps["observation"][:, 0])


@pytest.mark.parametrize(
    ("flags", "terminated"), [(("1", ""), True), (("0", "1"), True), (("0", "0"), False)]
)
def test_a_last_row_may_hold_only_the_final_observation(flags, terminated):
    rows = ("0,1,0,1,0", f"0,2,0,1,{flags[0]}", f"0,3,,,{flags[1]}", "1,7,0,1,0", "1,8,0,1,0")
    after = load(lines("episode,obs,action,reward,terminated", *rows))[:]["next"]
    assert after["observation"][:, 0].tolist() == [2, 3, 8]
    assert after["terminated"][:, 0].tolist() == [False, terminated, False]
    assert after["observed"].all()
    assert after["done"][:, 0].tolist() == [False, True, True]


def test_a_last_row_may_lack_its_stored_successor():
    rows = ("0,1,2,0,1", "0,2,,0,1", "1,7,8,0,1")
    after = load(lines("episode,obs,next_obs,action,reward", *rows))[:]["next"]
    assert (after["observation"][:, 0].tolist(), after["truncated"].all()) == ([2, 8], True)


def test_a_flag_ends_an_episode_whose_name_goes_on():
    dataset = load(re.sub(r"(?m)^1,", "0,", CLEAN), step=[])
    assert_same(dataset, load())
    assert "a new one begins after row 4" in dataset.notes[0]


def test_done_is_understood_only_beside_truncated():
    rows = (row + (",true" if row == ROWS[-1] else ",false") for row in ROWS)
    both = lines(HEADER.replace("terminated", "done,truncated"), *rows)
    assert_same(load(both.replace("6,false", "6,true")), load())
    assert_same(load(CLEAN.replace("terminated", "done"), terminated="done"), load())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (re.sub(r"0\.75|1\.25", "broken", CLEAN), "'obs_2' lacks 2 readings: row 3 holds 'broken'"),
        ("Title\n\n" + CLEAN.replace("\n1,0", "\n\n,\n1,0").replace("1.25", "1x"), "row 10, col"),
        (CLEAN.replace("0.75", "75%"), "row 3, column 'obs_2' holds '75%'"),
        (CLEAN.replace("0.75", "0,75"), "row 3 has 8 cells, and the header has 7"),
        (CLEAN.replace("\n1,0", "\nA new shift\n1,0"), "row 5 has 1 cells"),
        (lines(*ROWS), "no header: row 1 holds values"),
        (CLEAN.replace("true", "maybe"), "row 4, column 'terminated' holds 'maybe'"),
        (CLEAN.replace("true", "2"), "row 4, column 'terminated' holds '2'"),
        (CLEAN.replace("true", ""), "row 4, column 'terminated' is empty"),
        (re.sub(r"\n\d,([12])", r"\n,\1", CLEAN), "'episode' lacks 4 readings: row 3 is empty"),
        (EUROPEAN.replace("0,75", "0.75"), "row 3, column 'obs_2' holds '0.75'.* -1234,5"),
        (re.sub(r";(\d)0;", r";1.0\g<1>0;", EUROPEAN), "row 2, column 'action_0' .* or thousands"),
        ("episode\tobs\taction\treward\n0\t950\t1\t1\n0\t1.250\t1\t1", "row 3, .* or thousands"),
        (CLEAN.replace("action_0", "action").replace("step", "action_p"), "not clear whether"),
        (CLEAN.replace("obs_10", "obs_2_next"), "not clear whether column 'obs_2_next'"),
        (CLEAN.replace("\n0,1,", "\n0,0,"), "rows 2 and 3 .* differ in column 'obs_2'"),
        (re.sub(r"\d50(\d)", r"100000000\1", CLEAN), "'obs_10' .* Subtract an offset"),
        (CLEAN.replace("reward", "profit"), "'reward' is missing.*data.columns.reward=.*profit"),
        (lines("obs,action,reward", "1,0,0", "2,0,0"), "'episode' is missing.*episode=\\[]"),
        (CLEAN.replace("obs_10", "OBS_2"), "more than one column"),
        (CLEAN.replace("terminated", "done"), "data.columns.terminated=done"),
        (CLEAN.replace("step", "next_obs_2"), "no 'next_obs_10'"),
        (HEADER + "\n", "0 rows"),
        ("", "empty"),
        (bytes(range(256)) * 9, "not a text file"),
    ],
)
def test_what_cannot_be_used_is_named(content, message):
    with pytest.raises(OffbeatError, match=f"^plant.csv: .*{message}"):
        load(content)


def test_other_sources_that_cannot_be_used_are_named():
    table = {"episode": [0, 0], "obs": [1, 2], "action": [0, 0], "reward": [0, 1]}
    Path("cut.csv.gz").write_bytes(gzip.compress(CLEAN.encode())[:-30])
    np.savez("objects.npz", obs=np.array([{}]))
    for name in ("a.parquet", "a.npz", "a.xlsx", "a.json"):
        Path(name).write_text("?")
    for source, columns, message in [
        (table | {"reward": [0]}, {}, "'reward' has 1 rows, and 'episode' has 2"),
        (table | {"obs": [1, None]}, {}, "'obs' lacks a reading: row 1"),
        (table | {"obs": [[1], [2, 3]]}, {}, "'obs' cannot be used: row 1 has 2 values"),
        (table | {"obs": np.ma.masked_equal([1, -999], -999)}, {}, "'obs' lacks a reading"),
        ("cut.csv.gz", {}, "cut off"),
        (table, {"actions": "obs", "observations": "obs"}, "'obs' is given 2 times"),
        (table, {"rewards": "reward"}, "roles .* not rewards"),
        (np.zeros((2, 2)), {}, "no named columns"),
        ("objects.npz", {}, "not an .npz file of plain arrays"),
        ("a.npz", {}, "not an .npz file"),
        ("a.parquet", {}, "not a Parquet file"),
        ("a.xlsx", {}, "is not a workbook"),
        ("a.json", {}, "must end in .csv"),
    ]:
        with pytest.raises(OffbeatError, match=message):
            load_dataset(source, columns=columns)


def test_a_file_that_cannot_fit_is_refused_unread():
    with Path("huge.csv").open("wb") as file:
        file.truncate(10**12)
    with pytest.raises(OffbeatError, match="GB of memory"):
        load_dataset("huge.csv")
