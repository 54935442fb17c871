import json
from pathlib import Path

import h5py
import pytest

from helpers import ROOT, TINY, make_columns, metric_rows, offbeat, python, write_hdf5
from offbeat.components.files import sha256

BRIEF = ("train.updates=2", "eval.episodes=1", "compile=false", "precision=fp32", "run_dir=run")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("swdg", "No preset was named"),
        ("swdg --config-name hoper_medium", "hopper_medium"),
        ("swdg --config-name quickstart preset=hopper_medium", "same choice"),
        ("swdg --config-name hopper_medium", "hopper_medium-v2.hdf5"),  # the network is closed
        ("swdg --config-name hopper_medium data.path=absent.hdf5", "absent.hdf5: there is no such"),
        (
            "swdg --config-name hopper_medium data.path=cheetah.hdf5",
            "(17,), and hopper-medium-v2 has (11,)",
        ),
        ("TINY train.update=5", "'update' not in"),
        ("TINY +train.update=5", "train.update"),
        ("TINY train.updates=many", "train.updates"),
        ("TINY train.updates=0", "train.updates must be at least 1"),
        ("TINY gamma=nan", "gamma must be at least 0 and at most 1"),
        ("TINY window.rate=0", "window.rate must be above 0"),
        ("TINY target=latest", "entering, previous, window"),
        ("TINY algorithm=cql", "sac_n"),
        ("TINY logger=mlflow", "csv, tensorboard, wandb"),
        ("TINY compile=maybe", "auto, true or false"),
        ("TINY device=cuda:99", "device=cpu"),
        ("TINY data.name=CartPole-v1", "bounded actions"),
        ("TINY critics.count=10000000000", "GB of memory"),
        ("TINY critics.lr=1e30", "no longer finite"),
        ("TINY run_dir=cheetah.hdf5", "cheetah.hdf5"),
        ("evaluate nowhere", "no policy at nowhere"),
        (
            "record hoper-medium-v2 --policy random --steps 5 --output o",
            "Did you mean hopper-medium-v2",
        ),
        ("record hopper-medium-v2 --policy random --steps 0 --output o", "steps must be 1 to"),
        ("record hopper-medium-v2 --policy no.npz --steps 5 --output o", "no.npz"),
        (
            "record hopper-medium-v2 --policy random --steps 5 --output cheetah.hdf5",
            "already exists",
        ),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(arguments, message, capsys):
    write_hdf5("cheetah.hdf5", make_columns("...T", sizes=(17, 6)))
    with pytest.raises(SystemExit) as stop:
        offbeat(*arguments.replace("TINY", " ".join(["swdg", *TINY])).split())
    error = capsys.readouterr().err
    assert stop.value.code == 1
    assert message in error
    assert "Traceback" not in error


def test_help_lists_the_presets_and_the_settings(capsys):
    with pytest.raises(SystemExit) as stop:
        offbeat("swdg", "--help")
    said = capsys.readouterr().out
    assert (stop.value.code, "hopper_medium" in said, "eta: 1.0" in said) == (0, True, True)


def test_a_sweep_over_presets_takes_other_overrides():
    offbeat(
        "swdg",
        "-m",
        "preset=glob([quick*,custom])",
        "recipe=fast",
        "data.name=Pendulum-v1",
        *TINY[1:],
    )
    assert len(list(Path("runs").rglob("result.json"))) == 2


def test_a_replica_says_so_at_every_stage(capsys):
    offbeat(
        "record", "hopper-random-v2", "--policy", "random", "--steps", 300, "--output", "a/r.hdf5"
    )
    with h5py.File("a/r.hdf5") as file:
        assert (file.attrs["replica_of"], file["observations"].shape) == (
            "hopper-random-v2",
            (300, 11),
        )
    capsys.readouterr()
    offbeat(
        "swdg", "--config-name", "hopper_random", "data.path=a/r.hdf5", "critics.count=5", *BRIEF
    )
    training = capsys.readouterr()
    offbeat("evaluate", "run/policy.safetensors", "--episodes", 1)
    for text in (training.out, training.err, capsys.readouterr().out):
        assert "a replica of hopper-random-v2" in text
    dataset = json.loads(Path("run/result.json").read_text())["dataset"]
    assert (dataset["name"], dataset["replica"]) == ("r.hdf5", True)


def test_hopper_medium_runs_on_real_steps(shared):
    path = shared / "d4rl" / "hopper_medium-v2.hdf5"
    offbeat("swdg", "--config-name", "hopper_medium", f"data.path='{path}'", *BRIEF)
    result = json.loads(Path("run/result.json").read_text())
    assert result["score"] == pytest.approx(100 * (result["return"] + 20.272305) / 3254.572305)
    assert result["simulator"] == "offbeat/Hopper-v2"
    dataset = result["dataset"]
    assert (dataset["sha256"], dataset["transitions"]) == (sha256(path), 911)
    assert dataset["kind"] == "file"  # only the first episodes, so not the published file


def test_a_users_own_preset_builds_on_ours():
    Path("mine").mkdir()
    Path("mine/calm.yaml").write_text("defaults: [quickstart, _self_]\ngamma: 0.5\n")
    offbeat("swdg", "--config-dir", "mine", "--config-name", "calm", *TINY[1:])
    (config,) = Path("runs/swdg").glob("calm-*/seed0/config.yaml")
    assert "gamma: 0.5\n" in config.read_text()


@pytest.mark.slow
def test_without_a_compiler_it_still_runs(tmp_path):
    bare = {"CXX": str(tmp_path / "absent"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    command = (ROOT / "pipelines" / "swdg.py", *TINY, "run_dir=run")
    assert "Running uncompiled" in python(*command, "compile=auto", cwd=tmp_path, env=bare).stderr
    assert json.loads(Path("run/result.json").read_text())["hardware"]["compile"] is False
    forced = python(*command, "compile=true", cwd=tmp_path, env=bare, check=False)
    assert forced.returncode == 1
    assert "set compile=false" in forced.stderr


@pytest.mark.parametrize(
    "overrides",
    [
        ["seed=0"],
        *(
            pytest.param([override], marks=pytest.mark.slow, id=override)
            for override in ("seed=1", "seed=2", "algorithm=edac", "algorithm=sac_n")
        ),
    ],
)
def test_the_quickstart_learns(overrides):
    offbeat("swdg", "--config-name", "quickstart", "run_dir=run", *overrides)
    first, *_, last = (float(row.split(",")[1]) for row in metric_rows("run")["eval/return"])
    assert first < -1000
    assert last > -300
