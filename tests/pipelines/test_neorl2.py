"""NeoRL-2's files and presets, from the command line to a report."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from helpers import COMMANDS, TINY, TINY_MINE, TINY_NEUBAY, metric_rows, offbeat, refusal
from offbeat import load_dataset
from offbeat.components import find_task, record
from offbeat.components.data.readers.download import Download, catalogue, checksum
from offbeat.components.runs.settings import flatten
from offbeat.pipelines import NEUBAY, SWDG

PRESETS = {"DMSD": "neorl2_dmsd", "SafetyHalfCheetah": "neorl2_safety_halfcheetah"}
SMALL = {
    "swdg": TINY[2:],
    "neubay": (*TINY_NEUBAY[2:], "rollouts.buffer_rows=3000", "train.batch_size=1024"),
    "mytd3bc": TINY_MINE[2:],
}


def train(pipeline, preset, path, *overrides, run="run"):
    settings = (*SMALL[pipeline], "train.updates=4", "eval.episodes=1", f"data.path='{path}'")
    offbeat(*COMMANDS[pipeline], f"--config-name={preset}", *settings, *overrides, f"run_dir={run}")
    return json.loads(Path(run, "result.json").read_text())


def table(name):
    with Path("report", f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def publish(monkeypatch):
    """Write train.npz and val.npz, and return a function that makes them DMSD's published files."""
    files = {"DMSD": Path("train.npz"), "DMSD-val": Path("val.npz")}
    for seed, path in enumerate(files.values()):
        np.savez(path, **record("DMSD", 300, seed=seed))

    def publish():
        for name, path in files.items():
            entry = Download(catalogue()[name].url, None, checksum(path, "sha256"))
            monkeypatch.setitem(catalogue(), name, entry)

    return publish


@pytest.mark.parametrize("algorithm", [SWDG, NEUBAY])
def test_a_preset_is_custom_with_the_tasks_data(algorithm):
    custom = flatten(algorithm.preset("custom"))
    for task, episodes in (("DMSD", 100), ("SafetyHalfCheetah", 10)):
        expected = custom | {"data.name": task, "eval.episodes": episodes}
        assert flatten(algorithm.preset(PRESETS[task])) == expected


@pytest.mark.parametrize(
    ("file", "name", "kind", "rows"),
    [
        ("DMSD-train", "DMSD", "neorl2", 100_000),
        ("DMSD-val", "DMSD-val", "validation", 20_000),
        ("SafetyHalfCheetah-train", "SafetyHalfCheetah", "neorl2", 18_000),
        ("SafetyHalfCheetah-val", "SafetyHalfCheetah-val", "validation", 2000),
    ],
)
def test_a_copy_of_a_real_file_is_known_by_its_checksum(shared, file, name, kind, rows):
    dataset = load_dataset(shutil.copy(shared / "neorl2" / f"{file}.npz", "renamed.npz"))
    source, download = dataset.source, catalogue()[name]
    assert (source.name, source.kind, source.task, len(dataset)) == (name, kind, name, rows)
    assert (download.file_name, download.size) == (f"{file}.npz", source.path.stat().st_size)
    assert not dataset[:]["next", "terminated"].any()


def test_a_report_shows_the_published_scores_for_the_training_file_alone(publish, capsys):
    publish()
    edac = ("algorithm=edac", "eta=1")
    train("swdg", "neorl2_dmsd", "val.npz", *edac, run="runs/val")
    offbeat("report", "runs")
    assert table("published") == []
    assert "Gao" not in capsys.readouterr().out + Path("report/report.md").read_text()

    train("swdg", "neorl2_dmsd", "train.npz", *edac, run="runs/edac")
    train("swdg", "custom", "train.npz", run="runs/swdg")
    offbeat("report", "runs")
    rows = [(row["Dataset"], row["Method"][:4], row["Published"]) for row in table("scores")]
    assert rows == [
        ("DMSD", "EDAC", "78.7"),
        ("DMSD", "SWDG", ""),
        ("DMSD-val (validation file)", "EDAC", ""),
    ]
    (row,) = table("published")
    assert (row["Dataset"], row["Logged episodes"], row["CQL"]) == ("DMSD", "56.6", "70.2")
    pages = [
        Path("report", name).read_text() for name in ("report.html", "report.md", "tables.tex")
    ]
    for text in (capsys.readouterr().out, *pages):
        assert "70.2" in text
        assert "best settings of a search" in text
        assert "SWDG paper" not in text


@pytest.mark.slow
def test_a_run_that_began_before_its_file_was_known_goes_on_as_it_began(publish):
    train("swdg", "custom", "train.npz", "train.updates=8", run="whole")
    train("swdg", "custom", "train.npz")
    publish()
    copy = shutil.copy("train.npz", "copy.npz")  # or this process would reuse what it has loaded
    resumed = train("swdg", "custom", copy, "train.updates=8")
    assert (resumed["dataset"]["kind"], resumed["simulator"]) == ("neorl2", None)
    assert metric_rows("run") == metric_rows("whole")
    assert train("swdg", "custom", copy, run="new")["simulator"] == "offbeat/DMSD-v0"


def test_another_cheetahs_preset_refuses_the_real_file(shared, capsys):
    path = shared / "neorl2" / "SafetyHalfCheetah-val.npz"
    said = refusal(capsys, "swdg", "--config-name=neorl_halfcheetah_low", f"data.path='{path}'")
    assert "holds SafetyHalfCheetah-val, which is not the robot of HalfCheetah-v3-low" in said


@pytest.mark.slow
@pytest.mark.parametrize("task", PRESETS)
@pytest.mark.parametrize("pipeline", COMMANDS)
def test_every_algorithm_trains_on_the_real_files_and_is_scored_again(
    shared, pipeline, task, capsys
):
    result = train(pipeline, PRESETS[task], shared / "neorl2" / f"{task}-train.npz")
    assert (result["dataset"]["kind"], result["simulator"]) == ("neorl2", f"offbeat/{task}-v0")
    assert result["score"] == pytest.approx(find_task(task).score(result["return"]))
    assert "disagrees" not in capsys.readouterr().err
    offbeat("evaluate", "run", "--json")
    assert json.loads(capsys.readouterr().out)["score"] == pytest.approx(result["score"])
