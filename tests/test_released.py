"""What a released Offbeat stored still opens.

`released/0.1.0.zip` has a replica of 300 random steps of Pendulum-v1, and three runs of 10 updates
on it with the settings below. `0.2.0.zip` has the same runs of the preset `custom`, on 300 rows of
the tutorial's log. `0.3.1.zip` has five runs of 10 updates in their default folders, an export and
a report's `runs.json`. Its `expected.json` has each run's command, and an action of its policy now
and after 10 more updates. The expected values are each release's own.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch

from helpers import ROOT, TINY, TINY_NEUBAY, metric_rows, offbeat
from offbeat import load_dataset, load_policy
from offbeat.components import load_world

OBSERVATION = [0.6, 0.8, -1.5]
RUNS = {
    "swdg": (("swdg", *TINY), -0.0212837),
    "lstm": (("neubay", *TINY_NEUBAY), -0.3870729),
    "lru": (("neubay", *TINY_NEUBAY, "memory=lru"), -0.0361730),
}


def unpack(release):
    shutil.unpack_archive(ROOT / "tests" / "released" / f"{release}.zip")


@pytest.mark.parametrize("run", RUNS)
def test_a_policy_acts_as_it_did_and_its_run_goes_on(run):
    unpack("0.1.0")
    (command, expected), policy = RUNS[run], load_policy(run)
    action = policy.act(OBSERVATION)
    if run != "swdg":
        action, _ = policy.act(OBSERVATION, action[1], action[0], -3.0)
    assert action.item() == pytest.approx(expected, abs=1e-5)

    before = metric_rows(run)["train/loss_qvalue"]
    offbeat(*command, "data.path=replica.hdf5", "data.standardize=true", f"run_dir={run}")
    after = metric_rows(run)["train/loss_qvalue"]
    assert (after[: len(before)], after[-1].split(",")[0]) == (before, "20")


@pytest.mark.parametrize(
    ("run", "expected"), [("swdg", [50, 44873.9]), ("lstm", [75, 37444.7]), ("lru", [61, 52239.1])]
)
def test_a_policy_with_units_acts_as_it_did_and_its_run_goes_on(run, expected):
    unpack("0.2.0")
    policy, reading = load_policy(run), [100.0, 55.0, 12.0]
    action = policy.act(reading)
    if run != "swdg":
        action, _ = policy.act(reading, action[1], action[0], -3.0)
    assert action.tolist() == pytest.approx(expected, abs=0.2)

    command = [own.replace("quickstart", "custom") for own in RUNS[run][0] if "random" not in own]
    offbeat(
        *command, *["recipe=bounded"] * (run == "swdg"), "data.path=plant.csv", f"run_dir={run}"
    )
    assert metric_rows(run)["train/loss_qvalue"][-1].split(",")[0] == "20"


def test_a_world_model_and_a_replica_open():
    unpack("0.1.0")
    source = load_dataset("replica.hdf5").source
    assert (source.kind, source.task) == ("replica", "Pendulum-v1")
    world = load_world("lstm", sha256=source.sha256)
    mean, _ = world.predict(torch.tensor([OBSERVATION]), torch.ones(1, 1))
    assert mean.sum().item() == pytest.approx(5.237008, abs=1e-4)
    offbeat("diagnose", "lstm", "--episodes", 2)


def action_of(folder, observation):
    policy = load_policy(folder)
    action = policy.act(observation)
    if isinstance(action, tuple):
        action, _ = policy.act(observation, action[1], action[0], -3.0)
    return action.tolist()


@pytest.mark.parametrize(
    "name", ["swdg_paper", "swdg_fast", "swdg_columns", "neubay_fast", "neubay_columns"]
)
def test_a_run_goes_on_as_its_own_release_would_have(name):
    unpack("0.3.1")
    run = json.loads(Path("expected.json").read_text())[name]
    folder, observation = run["folder"], run["observation"]
    assert action_of(folder, observation) == pytest.approx(run["action"], rel=1e-5, abs=1e-6)

    offbeat(*run["command"].split(), "train.updates=20")
    assert action_of(folder, observation) == pytest.approx(run["action_at_20"], rel=1e-3, abs=1e-5)
    step, loss = metric_rows(folder)["train/loss_qvalue"][-1].split(",")
    assert (step, float(loss)) == ("20", pytest.approx(run["loss_at_20"], rel=1e-4))


def test_a_report_opens_and_agrees_with_its_runs():
    unpack("0.3.1")
    offbeat("report", "runs.json", "--output", "stored")
    offbeat("report", "runs", "--output", "anew")
    for table in ("scores.csv", "variants.csv"):
        assert Path("stored", table).read_text() == Path("anew", table).read_text()
