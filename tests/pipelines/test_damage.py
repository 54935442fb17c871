"""Damage to a run's folder is worked round, or refused in one message."""

import json
import re
import shutil
from pathlib import Path

import pytest

from helpers import TINY, metric_rows, offbeat, on_plant, refusal, small_plant
from offbeat import OffbeatError, load_dataset, load_policy
from offbeat.components import WorldEnsemble, load_world, save_world

POLICY = "policy.safetensors"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A NEUBAY run of 20 updates, and the same run after 30."""
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        small_plant().to_csv("plant.csv")
        offbeat(*on_plant("neubay", "run_dir=run"))
        offbeat(*on_plant("neubay", "run_dir=whole", "train.updates=30"))
    return folder


@pytest.fixture
def run(trained):
    shutil.copytree(trained, Path(), dirs_exist_ok=True)
    return Path("run")


def garble(file):
    file.write_bytes(b"\xff\xfe\x00\x80\n")


def flip(file, place):
    content = bytearray(file.read_bytes())
    content[place] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "load"), [(POLICY, load_policy), ("world/world.safetensors", load_world)]
)
def test_no_flipped_bit_loads_as_other_weights(run, name, load):
    file, expected = run / name, load(run / name).state_dict()
    refused = 0
    for place in range(0, file.stat().st_size, 23):
        flip(file, place)
        try:
            loaded = load(file).state_dict()
        except OffbeatError:
            refused += 1
        else:
            assert all(loaded[key].equal(expected[key]) for key in expected), place
        flip(file, place)
    assert refused > 0.99 * (file.stat().st_size // 23)


@pytest.mark.parametrize(
    "name",
    [
        POLICY,
        "result.json",
        "health.json",
        "calibration.json",
        "context.json",
        "config.yaml",
        "metrics/scalars/train/q_real.csv",
        "checkpoints/checkpoint-000000000020/manifest.json",
    ],
)
def test_a_run_goes_on_exactly_past_a_garbled_file(run, name):
    assert (run / name).exists()
    garble(run / name)
    offbeat(*on_plant("neubay", "run_dir=run", "train.updates=30"))
    assert (run / POLICY).read_bytes() == Path("whole", POLICY).read_bytes()
    offbeat("report", run)


def test_a_changed_digit_in_a_checkpoints_json_sets_it_aside(run):
    last = run / "checkpoints" / "checkpoint-000000000020"
    (file,) = (file for file in last.rglob("state.json") if '"lr"' in file.read_text())
    flip(file, file.read_text().index('"lr", 0.0003') + len('"lr", '))
    offbeat(*on_plant("neubay", "run_dir=run", "train.updates=30"))
    assert (run / "checkpoints" / f"damaged-{last.name}").exists()
    assert (run / POLICY).read_bytes() == Path("whole", POLICY).read_bytes()


@pytest.mark.parametrize("harm", [garble, Path.unlink])
def test_a_run_goes_on_without_its_imagined_rows(run, harm, capsys):
    for file in list(run.glob("imagined/*")):
        harm(file)
    offbeat(*on_plant("neubay", "run_dir=run", "train.updates=30"))
    assert "is missing or damaged" in capsys.readouterr().err
    assert metric_rows(run)["train/loss_qvalue"][-1].startswith("30,")


@pytest.mark.parametrize("name", ["run.json", "world.json", "world/world.safetensors"])
def test_what_cannot_be_made_anew_is_refused_by_name(run, name, capsys):
    garble(run / name)
    said = refusal(capsys, *on_plant("neubay", "run_dir=run", "train.updates=30"))
    assert f"{name} is damaged" in said


@pytest.mark.parametrize("name", ["result.json", "config.yaml", "metrics/scalars/train/q_real.csv"])
def test_a_report_names_the_damaged_file(run, name, capsys):
    garble(run / name)
    assert f"{name} is damaged" in refusal(capsys, "report", run)


def test_a_changed_digit_in_a_result_is_noticed(run, capsys):
    file = run / "result.json"
    flip(file, file.read_text().index('"updates": 20') + len('"updates": 2'))
    assert "does not match its checksum" in refusal(capsys, "report", run)


@pytest.mark.parametrize("lost", [[POLICY], [POLICY, "snapshots"], [POLICY, "checkpoints"]])
def test_a_finished_run_gets_its_policy_back(run, lost):
    before = (run / POLICY).read_bytes()
    for path in (run / name for name in lost):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    offbeat(*on_plant("neubay", "run_dir=run"))
    assert (run / POLICY).read_bytes() == before


def test_a_finished_run_is_scored_anew_when_the_evaluation_changes(capsys):
    Path("short.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Short-v0', 'gymnasium.envs.classic_control:PendulumEnv', "
        "max_episode_steps=5)"
    )
    returns = []
    for scoring in ([], ["eval.episodes=1"], ["eval.episodes=2", "eval.env=short.py:Short-v0"]):
        offbeat("swdg", *TINY, "run_dir=run", *scoring)
        returns.append(json.loads(Path("run/result.json").read_text())["return"])
    assert returns[0] is None
    assert returns[1] < -500 < returns[2]
    assert f"return {returns[2]:.1f}" in capsys.readouterr().out
    offbeat("evaluate", "run", "--json")
    assert json.loads(capsys.readouterr().out)["return"] == returns[2]


@pytest.mark.parametrize("name", ["health.json", "config.yaml", "context.json"])
def test_the_command_of_a_finished_run_mends_a_file_that_still_parses(run, name):
    file = run / name
    flip(file, re.search(rb": 0\.\d|: 0", file.read_bytes()).end() - 1)
    damaged = file.read_bytes()
    offbeat(*on_plant("neubay", "run_dir=run"))
    assert not file.exists() or file.read_bytes() != damaged
    offbeat("report", run)


def test_a_stored_world_model_with_random_members_is_refused(run, capsys):
    world, fingerprint = WorldEnsemble(3, 1, 1, [8]), load_dataset("plant.csv").source.fingerprint
    save_world(world, "random.safetensors", sha256=fingerprint)
    said = refusal(capsys, *on_plant("neubay", "world.path=random.safetensors"))
    assert "2 of the 2 elites in random.safetensors have random weights" in said
