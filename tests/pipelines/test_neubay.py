import json
import shutil
import signal
from pathlib import Path

import pytest
import torch
from matplotlib.image import imread

from helpers import TINY_NEUBAY, metric_rows, offbeat
from offbeat import load_policy, make_env
from offbeat.components import EarlyStopping, ImaginedBatches, load_dataset, load_world
from offbeat.components.analysis.bandit import returns_per_pull
from offbeat.components.envs.tasks import BANDIT

EAGER = ("compile=false", "precision=fp32", "device=cpu")


def train(folder, *overrides):
    offbeat("neubay", *TINY_NEUBAY, f"run_dir={folder}", *overrides)
    return Path(folder, "policy.safetensors").read_bytes()


def last(folder, metric):
    return float(metric_rows(folder)[metric][-1].split(",")[1])


def refusal(capsys, folder, *overrides):
    with pytest.raises(SystemExit):
        train(folder, *overrides)
    return capsys.readouterr().err


@pytest.mark.slow
def test_a_world_model_is_reused_and_one_of_other_data_is_refused(capsys):
    offbeat("neubay", *TINY_NEUBAY, "run_dir=first", "world.only=true")
    assert not Path("first/policy.safetensors").exists()
    assert "world.lr was 0.003 and is now 0.1" in refusal(capsys, "first", "world.lr=0.1")
    assert train("second", "world.path=first") == train("first") == train("whole")
    assert not Path("second/world").exists()
    assert "fitted on other data" in refusal(
        capsys, "x", "world.path=first", "data.random_steps=400"
    )
    assert "world.layer_norm=True" in refusal(
        capsys, "x", "world.path=first", "world.layer_norm=false"
    )
    train("other", "seed=1")
    shutil.move("first", "moved")
    train("second", "world.path=moved/world/world.safetensors", "train.updates=21")
    assert "a world model with SHA-256" in refusal(capsys, "second", "world.path=other")


def test_a_run_keeps_to_the_world_that_it_began_in(capsys):
    train("run")
    train("other", "seed=1")
    offbeat("diagnose", "run", "other", "--episodes", 2)
    assert "2: with LayerNorm" in capsys.readouterr().out
    shutil.copy("other/world/world.safetensors", "run/world")
    assert "world model's SHA-256 was" in refusal(capsys, "run", "train.updates=21")
    shutil.rmtree("run/world")
    train("run")  # finished, so it needs none
    assert not Path("run/world").exists()


def test_a_run_stopped_while_fitting_the_world_resumes_exactly(monkeypatch):
    step, longer = EarlyStopping.step, ("world.max_epochs=4", "world.batch_size=64")
    with monkeypatch.context() as patch:
        patch.setattr(
            EarlyStopping, "step", lambda s: signal.raise_signal(signal.SIGTERM) or step(s)
        )
        with pytest.raises(SystemExit, match="143"):
            train("run", *longer)
    assert not Path("run/world/world.safetensors").exists()
    assert train("run", *longer) == train("whole", *longer)
    assert metric_rows("run/world") == metric_rows("whole/world")


@pytest.mark.slow
def test_each_ablation_is_one_override(monkeypatch):
    envs, sample = {}, ImaginedBatches.sample
    monkeypatch.setattr(
        ImaginedBatches, "sample", lambda s: envs.update({name: s.env}) or sample(s)
    )
    policies = set()
    for name in (
        "seed=0",
        "rollouts.quantile=0.5",
        "rollouts.horizon=3",
        "rollouts.penalty=2",
        "rollouts.uncertainty=total",
        "world.elites=3",
        "world.layer_norm=false",
        "memory=lru",
        "memory=none",
        "encoder.sees_reward=false",
    ):
        policies.add(train(name.replace("=", "-"), "rollouts.horizon=null", name))
        assert make_env("Pendulum-v1").rollout(2, load_policy(name.replace("=", "-"))).shape == (2,)
    assert len(policies) == 10
    usual = envs["seed=0"].world_model.uncertainty(envs["seed=0"].logged).double()
    assert envs["seed=0"].threshold == usual.max()
    assert envs["rollouts.quantile=0.5"].threshold == pytest.approx(usual.quantile(0.5))
    assert envs["rollouts.penalty=2"].penalty == pytest.approx(2 / usual.mean())
    assert envs["world.elites=3"].world_model.count == 3
    assert last("rollouts.horizon-3", "rollouts/horizon_max") == 3
    assert last("rollouts.horizon-3", "rollouts/ended_uncertain") == 0
    assert {"train/q_real", "train/q_imagined"} <= metric_rows("seed-0").keys()


def test_a_decayed_run_is_not_extended(capsys):
    train("run", "actor.decay=true")
    message = refusal(capsys, "run", "actor.decay=true", "train.updates=30")
    assert "train.updates was 20 and is now 30" in message


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("world.elites=4", "more than world.members=3"),
        ("critics.sampled=5", "more than critics.count=4"),
        ("memory=gru", "lstm, lru, none"),
        ("rollouts.quantile=1.5", "at most 1"),
        ("rollouts.buffer_rows=200", "must exceed an episode"),
        ("world.path=nowhere", "no world model at nowhere"),
        ("world.members=1000000000", "GB of memory"),
        ("rollouts.buffer_rows=100000000000 train.updates=10000000000", "GB of memory"),
        ("data.name=InvertedPendulum-v5 rollouts.buffer_rows=2000", "need a termination rule"),
        ("critics.lr=1e30", "no longer finite"),
    ],
)
def test_a_mistake_gets_a_message(overrides, message, capsys):
    assert message in refusal(capsys, "run", *overrides.split())


def test_hopper_medium_runs_on_real_steps(shared):
    path = shared / "d4rl" / "hopper_medium-v2.hdf5"
    brief = ("size=small", "train.updates=2", "eval.episodes=1", "run_dir=run", *EAGER)
    offbeat("neubay", "--config-name", "hopper_medium", f"data.path='{path}'", *brief)
    assert json.loads(Path("run/result.json").read_text())["score"] is not None
    assert last("run", "train/alpha") == pytest.approx(0.2)


def test_the_diagnostics_compare_two_models(capsys):
    offbeat(
        "record", "hopper-random-v2", "--policy", "random", "--steps", 400, "--output", "$a^$.hdf5"
    )
    small = ("size=small", "world.hidden=[8]", "world.only=true", "data.path='$a^$.hdf5'", *EAGER)
    for norm in ("true", "false"):
        offbeat(
            "neubay",
            "--config-name=hopper_random",
            *small,
            f"world.layer_norm={norm}",
            f"run_dir=n{norm}",
        )
    capsys.readouterr()
    offbeat("diagnose", "ntrue", "nfalse", "--data", "$a^$.hdf5", "--json")
    report = json.loads(capsys.readouterr().out)
    assert "a replica" in report["data"]
    assert list(report["models"]) == ["with LayerNorm", "without LayerNorm"]
    values = load_world("ntrue").uncertainty(load_dataset("$a^$.hdf5")[:])
    found = report["models"]["with LayerNorm"]["relative_threshold_at_1.0"]
    assert found == pytest.approx((values.max() / values.mean()).item())
    assert imread("diagnostics.png").std() > 0.05


def test_the_bandit_runs_and_its_batched_score_agrees_with_the_simulator():
    small = ("world.members=4", "world.elites=4", "rollouts.count=4", "encoder.width=8")
    brief = ("train.updates=10", "eval.episodes=1", "run_dir=run", *EAGER)
    offbeat("neubay", "-m", "preset=bandit", *small, *brief)
    assert Path("run/bandit.png").exists()
    policy = load_policy("run")
    for arm, expected in ((0, 0.5), (1, 0.3)):
        policy.network.head[-1].bias[1:] = 100 * torch.eye(2)[arm]
        env = make_env(BANDIT, unseen_pays=0.3)
        env.set_seed(0)
        rewards = env.rollout(600, policy, break_when_any_done=False)["next", "reward"]
        assert rewards.mean() == pytest.approx(expected, abs=0.06)
        assert returns_per_pull(policy)["per_pull_0.3"] == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["lstm", "lru"])
def test_the_quickstart_learns(memory):
    offbeat("neubay", "--config-name", "quickstart", "run_dir=run", f"memory={memory}")
    assert float(metric_rows("run")["eval/return"][0].split(",")[1]) < -1000
    assert last("run", "eval/return") > -400


@pytest.mark.slow
@pytest.mark.parametrize(("penalty", "generous"), [(0, (0.9, 1)), (2.5, (0.47, 0.53))])
def test_only_the_agent_with_no_penalty_finds_the_better_arm(penalty, generous):
    offbeat("neubay", "--config-name", "bandit", "run_dir=run", f"rollouts.penalty={penalty}")
    assert last("run", "eval/per_pull_0.01") >= 0.45
    assert generous[0] <= last("run", "eval/per_pull_0.99") <= generous[1]
