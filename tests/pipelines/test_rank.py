import json
import shutil
from pathlib import Path

import pytest
import torch

from helpers import ROOT, TINY, TINY_NEUBAY, offbeat, python, write_hdf5
from offbeat import load_dataset, load_policy
from offbeat.components import (
    Calibration,
    Evaluation,
    Hardware,
    Policy,
    Scalers,
    TanhGaussianActor,
    record,
)
from offbeat.components.runs.judge import fit_judge, load_judge
from offbeat.components.runs.user_code import import_simulator

BRIEFLY = ("--epochs", 1, "--episodes", 1, "--steps", 20)


@pytest.fixture
def rank(capsys):
    def run(*arguments):
        capsys.readouterr()
        offbeat("rank", *arguments, "--json")
        return json.loads(capsys.readouterr().out)

    return run


def names(outcome):
    return sorted(policy["name"] for policy in outcome["policies"])


def test_a_judges_stored_threshold_is_the_measured_one(monkeypatch):
    dataset = load_dataset(record("Pendulum-v1", 400))
    path = fit_judge(dataset, seed=0, epochs=2)
    _, measured = load_judge(path, dataset)
    assert load_judge(path, dataset, cache=True)[1] == measured
    monkeypatch.setattr(Calibration, "measure", lambda *_, **__: pytest.fail("it measured again"))
    assert load_judge(path, dataset, cache=True)[1] == measured


def test_a_judge_fitted_in_bfloat16_agrees_with_one_in_float32(monkeypatch):
    dataset = load_dataset(record("Pendulum-v1", 400))

    def predictions():
        world, _ = load_judge(fit_judge(dataset, seed=0, epochs=5), dataset)
        shutil.rmtree("runs")
        return world.predict(dataset[:]["observation"], dataset[:]["action"])[0].mean(0)

    plain = predictions()
    lowered = Hardware(torch.device("cpu"), "bf16", compile=False)
    monkeypatch.setattr(Hardware, "choose", lambda *_, **__: lowered)
    assert 0 < (predictions() - plain).abs().mean() < 0.01


def test_both_kinds_of_policy_and_their_snapshots_are_ranked(rank, capsys):
    offbeat("swdg", *TINY, "run_dir=all/swdg")
    offbeat("neubay", *TINY_NEUBAY, "run_dir=all/neubay")
    first = rank("all", "--snapshots", *BRIEFLY)
    early = "snapshots/policy-000000010.safetensors"
    assert names(first) == ["all/neubay", f"all/neubay/{early}", "all/swdg", f"all/swdg/{early}"]
    assert all(own["low"] <= own["estimate"] <= own["high"] for own in first["policies"])
    assert not any(own["trained_in_this_model"] for own in first["policies"])

    (judge,) = Path("runs").rglob("world.safetensors")
    fitted = judge.stat().st_mtime_ns
    assert rank("all/swdg", "all", "--snapshots", *BRIEFLY) == first
    assert judge.stat().st_mtime_ns == fitted

    offbeat("rank", "all", "--world", "all/neubay", *BRIEFLY)
    shown = capsys.readouterr().out
    assert "all/neubay (may be trained in this model)" in shown
    assert "the logged behaviour" in shown
    assert "Choose all/neubay" not in shown

    shutil.copy("all/neubay/policy.safetensors", "all/swdg/copy")
    copied = rank("all/swdg", "all/swdg/copy", "--world", "all/neubay", *BRIEFLY)["policies"]
    assert [own["name"] for own in copied if own["trained_in_this_model"]] == ["all/swdg/copy"]

    Path("all/swdg/result.json").unlink()
    offbeat("rank", "all/swdg", "--data", write_hdf5("new", record("Pendulum-v1", 50)), *BRIEFLY)
    notes = capsys.readouterr().err
    assert "swdg was trained on other data" in notes
    assert "swdg is unfinished" in notes


def save(path, sizes=(11, 3), **labels):
    scalers = Scalers(sizes[0], [-1.0] * sizes[1], [1.0] * sizes[1])
    Policy(TanhGaussianActor(*sizes, [4]), scalers, **labels).save(path)


def test_a_benchmarks_rule_and_step_limit_are_used(rank):
    save("policy", task="hopper-medium-v2")
    data = write_hdf5("log.hdf5", record("hopper-random-v2", 300))
    outcome = rank("policy", "--data", data, "--epochs", 1, "--episodes", 1)
    assert (outcome["steps"], outcome["choice"]) == (1000, None)


@pytest.mark.parametrize(
    ("labels", "arguments", "words"),
    [
        ({}, (), "Name the data with --data"),
        ({"sizes": (3, 1)}, ("--data", "log.csv"), "observations of size 3, and the data has 2"),
        ({"observation_names": ["obs_2", "obs_1"]}, ("--data", "log.csv"), "in the same order"),
        ({}, ("--data", "log.csv", "--world", "nowhere"), "no world model at nowhere"),
        ({}, ("--data", "log.csv", "data.columns.reward=pay"), "pay"),
        ({}, ("--data", "log.csv", "--termination", "lerned"), "--termination must be learned"),
        ({}, ("absent", "--data", "log.csv"), "absent: there is no such"),
    ],
)
def test_a_mistake_is_named_before_any_fitting(labels, arguments, words, capsys):
    rows = [f"0,{row},{row % 3},{row % 2},{row % 5}\n" for row in range(20)]
    Path("log.csv").write_text("".join(["episode,obs_1,obs_2,action,reward\n", *rows]))
    save("policy", **{"sizes": (2, 1)} | labels)
    with pytest.raises(SystemExit):
        offbeat("rank", "policy", *arguments)
    assert words in capsys.readouterr().err
    assert not Path("runs").exists()


@pytest.mark.slow
def test_on_the_tank_estimates_match_the_simulator(rank, tmp_path):
    python(ROOT / "examples" / "tank.py", "plant.csv", cwd=tmp_path)
    task = import_simulator(f"{ROOT}/examples/tank.py:Tank-v0")
    custom = ("--config-name=custom", "data.path=plant.csv", "compile=false", "run_dir=run")
    offbeat("swdg", *custom, "train.updates=1500", "checkpoint.every=300")
    stuck = Policy(TanhGaussianActor(3, 2, [4]), Scalers(3, [0.0, 0.0], [100.0, 90_000.0]))
    torch.nn.init.constant_(stuck.network.head.bias, 9)  # valve and heater at their limits
    stuck.save("stuck")

    outcome = rank("run", "stuck", "--snapshots")
    best, worst = outcome["policies"][0], outcome["policies"][-1]
    true = Evaluation(task, episodes=100)(load_policy(outcome["choice"]))["return"]
    assert (best["name"], worst["name"], worst["leaves"]) == (outcome["choice"], "stuck", 1)
    assert best["low"] < true < best["high"] < 0
    assert outcome["logged_return"] < best["low"]
