"""`offbeat train`, on an algorithm in a user's own folder."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from helpers import MINE, ROOT, TINY, TINY_MINE, offbeat, python, refusal

TRAIN = ("train", "code/mine.py:MyTD3BC")
BRIEF = (*TINY_MINE[1:], "train.updates=4")


@pytest.fixture(autouse=True)
def mine(monkeypatch):
    Path("code").mkdir()
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield Path(shutil.copy(MINE, "code/mine.py"))
    sys.modules.pop("mine", None)


def results():
    return [json.loads(file.read_text()) for file in sorted(Path("runs").rglob("result.json"))]


def test_own_presets_are_swept_beside_the_tasks():
    Path("presets").mkdir()
    Path("presets/bold.yaml").write_text("defaults: [quickstart, _self_]\nalpha: 9")
    offbeat(*TRAIN, "--config-dir=presets", "-m", "preset=bold,quickstart", *BRIEF)
    found = [(result["preset"], result["overrides"].get("alpha")) for result in results()]
    assert found == [("bold", 9), ("quickstart", None)]


def test_edited_code_neither_resumes_a_run_nor_shares_its_row(mine, capsys):
    command = (*TRAIN, *TINY_MINE, "train.updates=4", "eval.episodes=1")
    offbeat(*command)
    mine.write_text(mine.read_text().replace("tau=0.005", "tau=0.05"))
    del sys.modules["mine"]
    assert "the algorithm's source was MyTD3BC" in refusal(capsys, *command)
    offbeat(*command, "seed=1")
    offbeat("report", "runs")
    for result in results():
        assert f"source={result['source_sha256'][:8]}" in Path("report/report.md").read_text()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("code/mine.py", "FILE.py:CLASS"),
        ("code/mine.py:Other", "has no function or class Other"),
        ("code/mine.py:Phase", "not a subclass of offbeat.Algorithm"),
        ("absent.py:MyTD3BC", "there is no such file"),
    ],
)
def test_a_wrong_name_gets_a_message(name, message, capsys):
    assert message in refusal(capsys, "train", name, *TINY_MINE)


def test_optuna_maximises_the_score(capsys):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    search = ("hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", "hydra.sweeper.sampler.seed=0")
    offbeat(
        *TRAIN,
        "-m",
        *TINY_MINE,
        *search,
        "eval.episodes=1",
        "lr=interval(0.001,0.1)",
        "run_dir=runs",
    )
    best = yaml.safe_load(capsys.readouterr().out.rpartition("optimization_results.yaml:")[2])
    returns = {result["overrides"]["lr"]: result["return"] for result in results()}
    assert len(set(returns.values())) == 3
    assert best["best_value"] == returns[best["best_params"]["lr"]] == max(returns.values())


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_launchers_workers_find_the_class(launcher, tmp_path):
    sweep = ("-m", "preset=quickstart", "seed=0,1", f"hydra/launcher={launcher}")
    python(ROOT / "pipelines" / "cli.py", *TRAIN, *sweep, *BRIEF, cwd=tmp_path)
    offbeat(*TRAIN, *TINY_MINE, "train.updates=4", "seed=2")
    assert [result["seed"] for result in results()] == [0, 1, 2]
    assert len({result["source_sha256"] for result in results()}) == 1


@pytest.mark.slow
def test_an_edited_copy_of_ours_is_the_users_own(tmp_path):
    source = (ROOT / "pipelines" / "swdg.py").read_text()
    Path("swdg.py").write_text(source.replace("self.actor.lr", "2 * self.actor.lr"))
    python("swdg.py", *TINY, cwd=tmp_path)
    assert results()[0]["source_sha256"]
