"""Made-up data and ways to run commands, for all tests."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
import torch
from tensordict import TensorDict

from offbeat.components import record
from offbeat.pipelines import cli

ROOT = Path(__file__).parents[2]

# Runs of about a second.
BRIEF = (
    "--config-name=quickstart",
    "data.random_steps=500",
    "actor.hidden=[8]",
    "critics.hidden=[8,8]",
    "train.updates=20",
    "log.every=4",
    "checkpoint.every=10",
    "eval.episodes=0",
    "compile=false",
    "precision=fp32",
    "device=cpu",
)
TINY = (*BRIEF, "train.batch_size=16")
TINY_NEUBAY = (
    *BRIEF,
    "train.batch_size=256",
    "actor.decay=false",
    "encoder.width=8",
    "world.members=3",
    "world.elites=2",
    "world.hidden=[8]",
    "world.max_epochs=2",
    "rollouts.count=3",
    "rollouts.horizon=10",
    "rollouts.buffer_rows=900",
)
# The commands that train: Offbeat's own algorithms, and one that a user wrote.
MINE = ROOT / "examples" / "my_td3_bc.py"
COMMANDS = {"swdg": ("swdg",), "neubay": ("neubay",), "mytd3bc": ("train", f"{MINE}:MyTD3BC")}
TINY_MINE = tuple(word for word in TINY if "hidden" not in word)


def random_batch(rows=12, observation_size=4, action_size=2, dtype=torch.float32):
    terminated = torch.arange(rows)[:, None] % 3 == 0
    truncated = torch.arange(rows)[:, None] % 3 == 1
    return TensorDict(
        observation=torch.randn(rows, observation_size, dtype=dtype),
        action=torch.rand(rows, action_size, dtype=dtype) * 2 - 1,
        next={
            "observation": torch.randn(rows, observation_size, dtype=dtype),
            "reward": torch.randn(rows, 1, dtype=dtype),
            "terminated": terminated,
            "done": terminated | truncated,
        },
        batch_size=[rows],
    )


def make_columns(flags, *, successors=False, sizes=(2, 1)):
    """One row a character: "." goes on, "T" terminates, "x" times out, "B" does both.

    Row i has observation and reward i, and its stored successor is i + 0.5.
    """
    row = np.arange(len(flags), dtype=np.float32)
    columns = {
        "observations": np.repeat(row[:, None], sizes[0], axis=1),
        "actions": np.repeat(-row[:, None] / len(flags), sizes[1], axis=1),
        "rewards": row.copy(),
        "terminals": np.array([flag in "TB" for flag in flags]),
        "timeouts": np.array([flag in "xB" for flag in flags]),
    }
    return columns | ({"next_observations": columns["observations"] + 0.5} if successors else {})


def neorl_arrays(steps, task="Hopper-v3-low"):
    """Random steps in the layout that NeoRL's loader reads."""
    columns = record(task, steps)
    done = columns["terminals"] | columns["timeouts"]
    return {
        "obs": columns["observations"],
        "action": columns["actions"],
        "next_obs": columns["next_observations"],
        "reward": columns["rewards"][:, None],
        "done": done[:, None],
        "index": np.union1d(np.flatnonzero(done) + 1, steps).astype(np.float32),
    }


def write_hdf5(path, columns):
    with h5py.File(path, "w") as file:
        file.update(columns)
    return path


def offbeat(*arguments):
    """Run the `offbeat` command in this process."""
    with mock.patch.object(sys, "argv", ["offbeat", *map(str, arguments)]):
        cli.main()


def python(*arguments, cwd, env=None, check=True):
    """Run Python in a new process."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def metric_rows(run):
    """Every logged row of a run but the timings."""
    tables = Path(run, "metrics", "scalars")
    return {
        str(table.relative_to(tables).with_suffix("")): table.read_text().splitlines()
        for table in tables.rglob("*.csv")
        if table.parent.name != "time"
    }


def small_plant(episodes=20, length=20):
    """A log of a first-order plant under random actions, which pays for staying near 0."""
    import pandas as pd

    rng, steps = np.random.default_rng(0), []
    state = rng.normal(size=episodes)
    for step in range(length):
        action = rng.uniform(-1, 1, episodes)
        row = {"step": step, "obs_0": state, "action_0": action, "reward": -abs(state)}
        steps.append(pd.DataFrame({"episode": range(episodes), **row}))
        state = 0.9 * state + 0.3 * action + 0.02 * rng.normal(size=episodes)
    return pd.concat(steps).sort_values(["episode", "step"], ignore_index=True)


def on_plant(pipeline, *overrides):
    """The arguments of a tiny `custom` run on plant.csv."""
    tiny = {"swdg": TINY[2:], "neubay": (*TINY_NEUBAY[2:], "world.max_epochs=10")}[pipeline]
    return (pipeline, "--config-name=custom", *tiny, "data.path=plant.csv", *overrides)


def refusal(capsys, *arguments):
    """What a command says as it exits with 1, which must not be a traceback."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        offbeat(*arguments)
    said = capsys.readouterr().err
    assert stop.value.code == 1
    assert "Traceback" not in said
    return said
