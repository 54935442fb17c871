"""The same command finds its run, and goes on with the settings that it began with."""

import json
import shutil
from pathlib import Path

import pytest

from helpers import ROOT, metric_rows, offbeat, on_plant, refusal, small_plant
from offbeat.components.training import hardware
from offbeat.pipelines.launch import presets


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "a").mkdir()
    monkeypatch.chdir(tmp_path / "a")
    small_plant().to_csv("plant.csv")


def runs():
    return sorted(path.parent for path in Path("runs").glob("*/*/seed*/run.json"))


def updates(run):
    return json.loads((run / "result.json").read_text())["updates"]


def rename_project(monkeypatch):
    monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name("b")))


@pytest.mark.parametrize("pipeline", ["swdg", "neubay"])
def test_a_renamed_project_resumes(pipeline, monkeypatch):
    offbeat(*on_plant(pipeline, "train.updates=10"))
    rename_project(monkeypatch)
    offbeat(*on_plant(pipeline))
    offbeat(*on_plant(pipeline, "run_dir=whole"))
    (run,) = runs()
    assert (
        metric_rows(run)["train/loss_qvalue"][-1] == metric_rows("whole")["train/loss_qvalue"][-1]
    )
    assert (run / "snapshots" / "result-000000010.json").exists()


def test_other_commands_do_not_take_a_moved_run(monkeypatch):
    offbeat(*on_plant("swdg", "gamma=0.9"))
    rename_project(monkeypatch)
    shutil.copy("plant.csv", "copy.csv")
    for count, overrides in enumerate([["gamma=0.8"], [], ["gamma=0.9", "data.path=copy.csv"]], 2):
        offbeat(*on_plant("swdg", *overrides))
        assert len(runs()) == count
    small_plant(episodes=21).to_csv("plant.csv")
    offbeat(*on_plant("swdg", "gamma=0.9"))
    assert len(runs()) == 5


def test_each_job_of_a_moved_sweep_finds_its_own_run(monkeypatch):
    sweep = ("swdg", "-m", "preset=custom", *on_plant("swdg")[2:], "train.updates=4,8")
    offbeat(*sweep)
    rename_project(monkeypatch)
    offbeat(*sweep)
    assert sorted(map(updates, runs())) == [4, 8]


def test_auto_keeps_the_precision_that_the_run_began_in(monkeypatch, capsys):
    command = [word for word in on_plant("swdg") if not word.startswith("precision")]
    monkeypatch.setattr(hardware, "has_bfloat16", lambda _: True)
    offbeat(*command, "train.updates=4")
    monkeypatch.setattr(hardware, "has_bfloat16", lambda _: False)
    offbeat(*command, "train.updates=8")
    assert "precision=fp32" not in capsys.readouterr().err  # which would start another run
    offbeat(*command, "train.updates=12", "precision=bf16")
    (run,) = runs()
    result = json.loads((run / "result.json").read_text())
    assert (result["updates"], result["hardware"]["precision"]) == (12, "bf16")

    (run / "result.json").unlink()
    offbeat(*command, "precision=fp32")
    assert f"The unfinished one in {run} differs only in its precision" in capsys.readouterr().err


@pytest.fixture
def move_default(monkeypatch, tmp_path):
    """Stands for an upgrade in which the presets' `gamma` has changed."""
    configs = shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.setattr(presets, "CONFIGS", configs)
    preset = configs / "swdg" / "custom.yaml"
    return lambda: preset.write_text(preset.read_text() + "gamma: 0.5\n")


def test_a_run_keeps_a_default_that_has_moved(move_default, monkeypatch, capsys):
    offbeat(*on_plant("swdg", "run_dir=whole"))
    offbeat(*on_plant("swdg", "train.updates=8"))
    move_default()
    rename_project(monkeypatch)
    offbeat(*on_plant("swdg"))
    assert "keeps gamma=0.99" in capsys.readouterr().err
    (run,) = runs()
    assert metric_rows(run) == metric_rows("whole")
    assert "gamma: 0.99" in (run / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("first", "second", "change"),
    [
        ([], ["tau=0.5"], "tau was 0.01 and is now 0.5"),
        (["tau=0.5"], [], "tau was 0.5 and is now 0.01"),
        ([], ["recipe=bounded"], "cloning was None and is now 1.25"),
        (["recipe=bounded"], [], "cloning was 1.25 and is now None"),
        ([], ["window={rate:1.0}"], "window.rate was 0.6 and is now 1.0"),
    ],
)
def test_a_users_own_change_is_refused_by_name(first, second, change, capsys):
    offbeat(*on_plant("swdg", "run_dir=run", *first))
    assert change in refusal(capsys, *on_plant("swdg", "run_dir=run", *second))


@pytest.mark.parametrize(
    "edited",
    [
        "defaults: [custom, _self_]\nwindow: {stride: 3}",
        "defaults: [custom, _self_]",
        "defaults: [custom, _self_, {override recipe: bounded}]\nwindow: {stride: 1}",
    ],
)
def test_an_edit_of_a_users_own_preset_is_refused(edited, capsys):
    Path("mine").mkdir()
    Path("mine/calm.yaml").write_text("defaults: [custom, _self_]\nwindow: {stride: 1}")
    command = ("swdg", "--config-dir=mine", "--config-name=calm", *on_plant("swdg")[2:])
    offbeat(*command, "run_dir=run")
    Path("mine/calm.yaml").write_text(edited)
    assert "was trained with other settings" in refusal(capsys, *command, "run_dir=run")
