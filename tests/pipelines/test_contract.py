"""What every algorithm promises of a run, a user's own included."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

from helpers import COMMANDS, ROOT, TINY, TINY_MINE, TINY_NEUBAY, metric_rows, offbeat
from offbeat import load_agent, load_policy, make_env
from offbeat.components.policies.policy_file import make_policy

SMALL = {"swdg": TINY, "neubay": TINY_NEUBAY, "mytd3bc": TINY_MINE}


@pytest.fixture(params=SMALL)
def pipeline(request):
    return request.param


@pytest.fixture
def train(pipeline):
    def run(folder, *overrides):
        offbeat(*COMMANDS[pipeline], *SMALL[pipeline], f"run_dir={folder}", *overrides)
        return Path(folder, "policy.safetensors").read_bytes()

    return run


def result(folder):
    return json.loads(Path(folder, "result.json").read_text())


def test_a_run_is_one_folder_whose_policy_reloads_and_scores_the_same(train, capsys):
    train("run", "eval.episodes=2", "data.standardize=true")
    assert [path.name for path in Path().iterdir()] == ["run"]
    outcome, config = result("run"), yaml.safe_load(Path("run/config.yaml").read_text())
    assert (outcome["updates"], outcome["score"], outcome["simulator"]) == (20, None, "Pendulum-v1")
    assert len(outcome["dataset"]["sha256"]) == 64
    assert outcome["versions"]["torch"] == torch.__version__
    assert (config["train"]["updates"], config["run_dir"]) == (20, "run")
    assert metric_rows("run")["eval/return"][-1] == f"20,{outcome['return']}"

    policy = load_policy("run")
    assert make_env("Pendulum-v1").rollout(1000, policy).shape == (200,)
    assert policy.scalers.observation_scale[2] > 1.5  # the angular speed's
    capsys.readouterr()
    offbeat("evaluate", "run", "--json")
    assert json.loads(capsys.readouterr().out)["return"] == outcome["return"]


def test_only_the_seed_decides_what_is_learned(train):
    policy = train("plain")
    busy = ("eval.episodes=1", "eval.every=7", "log.every=1", "checkpoint.every=3")
    assert train("busy", *busy) == policy != train("other", "seed=1")
    assert result("plain")["return"] is None


def test_raising_updates_extends_a_run_and_keeps_the_old_result(train):
    short = train("run", "train.updates=8")
    assert train("run") == train("whole")
    assert metric_rows("run") == metric_rows("whole")
    assert Path("run/snapshots/policy-000000008.safetensors").read_bytes() == short
    assert json.loads(Path("run/snapshots/result-000000008.json").read_text())["updates"] == 8


def files(folder):
    paths = [path for path in Path(folder).rglob("[!.]*") if path.is_file()]
    return {path: path.read_bytes() for path in paths}


def test_a_finished_run_is_left_alone_and_changes_are_refused_by_name(pipeline, train, capsys):
    train("run")
    before = files("run")
    train("run")
    for override, message in [
        ("alpha=0.5", "alpha was 2.5 and is now 0.5")
        if pipeline == "mytd3bc"
        else ("gamma=0.5", "gamma was 0.99 and is now 0.5"),
        ("seed=1", "seed was 0 and is now 1"),
        ("precision=bf16", "precision was fp32 and is now bf16"),
        ("data.random_steps=501", "SHA-256"),
        ("train.updates=10", "already has 20 updates"),
    ]:
        with pytest.raises(SystemExit):
            train("run", override)
        assert message in capsys.readouterr().err
    assert files("run") == before


def test_a_run_that_died_before_its_result_finishes_without_new_rows(train):
    train("run", "eval.episodes=1")
    before = files("run")
    Path("run/result.json").unlink()
    Path("run/policy.safetensors").unlink()
    train("run", "eval.episodes=1")
    assert files("run") == before


def kill_and_resume(pipeline, train, capsys, overrides):
    script = ROOT / "pipelines" / f"{pipeline}.py"
    start = [script] if script.exists() else [ROOT / "pipelines" / "cli.py", *COMMANDS[pipeline]]
    command = [sys.executable, *start, *SMALL[pipeline], *overrides]
    for number, rows in [(signal.SIGKILL, 12), (signal.SIGTERM, 30)]:
        with subprocess.Popen([*command, "run_dir=run"], stderr=subprocess.PIPE, text=True) as job:
            table = Path("run/metrics/scalars/time/updates_per_second.csv")
            while not table.exists() or table.read_text().count("\n") < rows:
                assert job.poll() is None, job.stderr.read()
                time.sleep(0.005)
            job.send_signal(signal.SIGSTOP)
            with pytest.raises(SystemExit):
                train("run", *overrides)
            assert "Another process is using run" in capsys.readouterr().err
            job.send_signal(number)
            job.send_signal(signal.SIGCONT)
            assert "Traceback" not in job.communicate()[1]
        assert job.returncode == (-9 if number == signal.SIGKILL else 143)
        assert not Path("run/result.json").exists()
    assert train("run", *overrides) == train("whole", *overrides)
    assert metric_rows("run") == metric_rows("whole")


@pytest.mark.parametrize(
    ("pipeline", "compiled"),
    [
        pytest.param(name, on, marks=[pytest.mark.slow] if on or name != "swdg" else [])
        for name in SMALL
        for on in (False, True)
    ],
)
def test_resuming_after_kill_9_and_sigterm_is_exact(pipeline, train, capsys, compiled):
    overrides = ("train.updates=200", "eval.episodes=1", "eval.every=90", f"compile={compiled}")
    kill_and_resume(pipeline, train, capsys, overrides)


def test_a_sweep_gives_each_job_its_own_folder(pipeline, train):
    offbeat(*COMMANDS[pipeline], "-m", "preset=quickstart", "seed=0,1", *SMALL[pipeline][1:])
    first, second = sorted(Path("runs", pipeline).glob("quickstart-*/seed*"))
    assert (first.name, second.name) == ("seed0", "seed1")
    assert (second / "policy.safetensors").read_bytes() == train("alone", "seed=1")


def test_load_agent_gives_back_what_was_trained_and_changes_no_file(train):
    train("run")
    before, random_state = files("run"), torch.get_rng_state()
    agent, stored = load_agent("run"), load_policy("run")
    assert (files("run"), torch.equal(torch.get_rng_state(), random_state)) == (before, True)
    observations = torch.randn(9, 3)
    torch.testing.assert_close(
        make_policy(agent.actor, stored.scalers).act(observations), stored.act(observations)
    )
    (last,) = Path("run/checkpoints").glob("*20")
    saved = [t for file in last.rglob("*.safetensors") for t in load_file(file).values()]
    for weight in agent.loss.state_dict().values():  # the critics and their targets too
        if isinstance(weight, torch.Tensor):
            assert any(t.shape == weight.shape and torch.equal(t, weight) for t in saved)


def test_a_run_is_reported_ranked_and_exported_under_its_own_name(pipeline, train, capsys):
    train("run", "eval.episodes=1")
    assert result("run")["algorithm"].lower() == pipeline
    assert (result("run")["preset"], result("run")["overrides"]["train.updates"]) == (
        "quickstart",
        20,
    )
    offbeat("report", "run")
    assert result("run")["algorithm"] in Path("report/scores.csv").read_text()
    assert "Q at logged actions" in Path("report/curves-1.svg").read_text()
    capsys.readouterr()
    offbeat("rank", "run", "--episodes", 1, "--steps", 5, "--epochs", 5, "--json")
    assert [policy["name"] for policy in json.loads(capsys.readouterr().out)["policies"]] == ["run"]
    offbeat("export", "run", "--output", "policy.pt2")
    program, observations = torch.export.load("policy.pt2").module(), torch.randn(4, 3)
    past = [torch.zeros(4, 1), torch.zeros(4, 18)] if pipeline == "neubay" else []
    expected = load_policy("run").act(observations)
    expected = expected[0] if pipeline == "neubay" else expected
    torch.testing.assert_close(program(observations, *past)[0], expected)


@pytest.mark.cuda
def test_a_cuda_run_resumes_and_its_policy_loads_on_the_cpu(train):
    on_gpu = ("device=cuda", "precision=auto", "compile=true", "eval.episodes=1")
    train("run", *on_gpu, "train.updates=8")
    train("run", *on_gpu)
    train("whole", *on_gpu)
    start = make_env("Pendulum-v1").reset()
    resumed, whole = (load_policy(run)(start.copy())["action"] for run in ("run", "whole"))
    assert resumed.is_cpu
    torch.testing.assert_close(resumed, whole, rtol=1e-3, atol=1e-3)
