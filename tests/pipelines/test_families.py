"""One preset of each benchmark, made small, for a few updates."""

import json
from pathlib import Path

import numpy as np
import pytest

from helpers import TINY, TINY_NEUBAY, metric_rows, neorl_arrays, offbeat
from offbeat import load_policy
from offbeat.components import find_task

SMALL = {
    "swdg": TINY[2:],
    "neubay": (*TINY_NEUBAY[2:], "rollouts.buffer_rows=3000", "world.max_epochs=6"),
}


def train(pipeline, preset, path, task):
    settings = (*SMALL[pipeline], "train.updates=4", "eval.episodes=1", f"data.path='{path}'")
    offbeat(pipeline, "--config-name", preset, *settings, "run_dir=run")
    result = json.loads(Path("run/result.json").read_text())
    assert result["simulator"] == find_task(task).simulator
    assert result["score"] == pytest.approx(find_task(task).score(result["return"]))
    assert metric_rows("run")["train/loss_qvalue"][-1].startswith("4,")
    return result


@pytest.mark.parametrize(
    ("pipeline", "task"),
    [
        ("swdg", "pen-cloned-v1"),
        ("swdg", "relocate-human-v1"),
        ("neubay", "pen-human-v1"),
        ("neubay", "door-human-v1"),
    ],
)
def test_adroit(shared, pipeline, task):
    train(pipeline, task[:-3].replace("-", "_"), shared / "d4rl" / f"{task}.hdf5", task)
    assert (load_policy("run").scalers.reward_scale.item() != 1) == (pipeline == "swdg")


def test_antmaze_shifts_the_rewards_and_not_the_score(shared, capsys):
    path = shared / "d4rl" / "antmaze-medium-diverse-v0.hdf5"
    assert (
        train("neubay", "antmaze_medium_diverse", path, "antmaze-medium-diverse-v2")["return"] == 0
    )
    assert load_policy("run").scalers.reward_mean.item() == 1
    assert "AntMaze's is meant to" in capsys.readouterr().err


def test_neorl(capsys):
    np.savez("hopper.npz", **neorl_arrays(400))
    train("neubay", "neorl_hopper_low", "hopper.npz", "Hopper-v3-low")
    assert "disagrees" not in capsys.readouterr().err
