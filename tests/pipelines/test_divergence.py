"""A run that diverged is marked so wherever it is used."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from helpers import TINY, metric_rows, offbeat, refusal
from offbeat import load_policy
from offbeat.components import Ranking
from offbeat.components.analysis.ranking.imagined_returns import ImaginedReturn

SCORED = ("swdg", *TINY, "eval.episodes=1")


def result(run):
    return json.loads(Path(run, "result.json").read_text())


def table(name):
    return list(csv.DictReader(Path("report", f"{name}.csv").read_text("utf-8-sig").splitlines()))


def test_a_run_that_stops_on_nan_is_a_failed_seed(capsys):
    command = (*SCORED, "critics.lr=1e12", "checkpoint.every=1", "run_dir=run")
    for _ in range(2):  # it stays marked when the command is tried again
        assert "no longer finite" in refusal(capsys, *command)
        assert (result("run")["diverged"], result("run")["return"]) == (True, None)
        assert "no longer finite" in load_policy("run").divergence
    offbeat("report", "run")
    ((scores,), (run,)) = table("scores"), table("runs")
    assert (scores["Seeds"], run["Status"]) == ("1", "diverged, counted")
    assert "1 of 1 diverged" in scores["Notes"]
    untrained = float(metric_rows("run")["eval/return"][0].split(",")[1])
    assert float(scores["Score"]) == pytest.approx(untrained, abs=0.1)


def test_a_folder_that_diverged_before_any_checkpoint_takes_other_settings(capsys):
    refusal(capsys, *SCORED, "critics.lr=1e30", "run_dir=run")
    assert "no policy, as it diverged" in refusal(capsys, "export", "run")
    offbeat(*SCORED, "run_dir=run")
    assert (result("run")["diverged"], load_policy("run").divergence) == (False, None)


def test_a_run_that_ends_with_an_impossible_q_is_repeated_by_every_command(capsys):
    offbeat(*SCORED, "critics.lr=100", "run_dir=run")
    assert "This run diverged" in capsys.readouterr().out
    assert result("run")["diverged"]
    shutil.copy("run/policy.safetensors", "shipped.safetensors")
    for command in (
        ("evaluate", "shipped.safetensors", "--episodes", 1),
        ("export", "run", "--output", "policy.pt2"),
        ("rank", "run", "--episodes", 1, "--steps", 5, "--epochs", 5),
    ):
        offbeat(*command)
        said = capsys.readouterr()
        assert f"diverged. {result('run')['divergence']}" in said.err
    assert "run (diverged)" in said.out
    offbeat("report", "run")
    assert "1 of 1 diverged" in table("scores")[0]["Notes"]


def test_a_result_that_does_not_say_is_judged_by_its_last_log(capsys):
    offbeat(*SCORED, "critics.lr=100", "run_dir=run")
    marked = result("run")
    later = ("diverged", "divergence", "stopped", "checksum")  # than 0.3.1
    Path("run/result.json").write_text(json.dumps({k: marked[k] for k in marked if k not in later}))
    offbeat("report", "run")
    assert table("warnings")[-1]["Warning"] == f"Diverged. {marked['divergence']}"


def test_a_diverged_policy_is_never_the_choice():
    def earning(value):
        return ImaginedReturn(value, value, [value], [value], leaves=0.0, leaves_after=None)

    returns = {"sound": earning(5.0), "broken": earning(9.0)}
    assert Ranking.of(returns, 2.0, diverged=["broken"]).choice == "sound"
    assert Ranking.of(returns, 2.0, diverged=list(returns)).choice is None
