"""`train` and `load_agent` from Python, on algorithms that a user wrote."""

import csv
import json
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torch import nn
from torchrl.objectives import LossModule
from torchrl.record.loggers import CSVLogger

from helpers import TINY, metric_rows, offbeat, small_plant
from offbeat import Agent, Algorithm, OffbeatError, load_agent, load_dataset, train
from offbeat import components as parts
from offbeat.components import SettingError
from offbeat.components.compiling import inductor
from offbeat.components.runs import agent_training, data_loading
from offbeat.components.runs.identity import identity
from offbeat.pipelines import NEUBAY, SWDG
from offbeat.pipelines.launch.presets import presets

QUICK = {"updates": 6, "compile": False, "device": "cpu", "precision": "fp32"}


class CloningLoss(LossModule):
    def __init__(self, actor, guess):
        super().__init__()
        self.actor, self.guess = actor, guess

    def forward(self, batch):
        error = (self.actor(batch["observation"]) - batch["action"]).square().mean()
        return TensorDict(loss=error, my_value=torch.tensor(self.guess))


@dataclass
class Cloning(Algorithm):
    lr: float = 0.01
    hidden: tuple[int, ...] = (8,)
    guess: float = 0.0

    def build(self, run):
        sizes = (run.observation_size, self.hidden[0], run.action_size)
        actor = nn.Sequential(nn.Linear(*sizes[:2]), nn.GELU(), nn.Linear(*sizes[1:]))
        loss = CloningLoss(actor, self.guess)
        stepper = parts.GradientStepper(loss, [torch.optim.Adam(actor.parameters(), self.lr)])
        return Agent(actor, stepper, run.batches(), q_outputs=["my_value"], gamma=0.9)


def scores(*columns):
    rows = csv.DictReader(Path("report/scores.csv").read_text().splitlines())
    return [tuple(row[name] for name in columns) for row in rows]


def test_a_postponed_annotation_still_gives_a_setting_its_type():
    with pytest.raises(SettingError, match="decay must be of type bool"):
        NEUBAY.preset("quickstart", actor={"decay": "no"}).check()


def test_every_kind_of_data_trains_the_same_policy_in_a_folder_of_its_own():
    frame = small_plant()
    frame.to_parquet("plant.parquet")
    arrays = {name: frame[name].to_numpy() for name in frame}
    results = [
        train(Cloning(), data, **QUICK)
        for data in ("plant.parquet", Path("plant.parquet"), frame, arrays, load_dataset(frame))
    ]
    assert len({result.policy.act([0.3]).item() for result in results}) == 1
    assert len({result.folder for result in results}) == 2  # the file's, and that of its content
    other = train(Cloning(lr=0.1), frame, seed=1, **QUICK)
    assert other.folder.parts[:2] == ("runs", "cloning")
    assert ("lr=0.1" in other.folder.parts[2], other.folder.name) == (True, "seed1")
    assert (other.score, other.record["overrides"]) == (None, {"lr": 0.1, "train.updates": 6})


def test_runs_in_one_process_load_their_data_once_unless_it_changes(monkeypatch):
    loads, load = [], data_loading.load_dataset
    monkeypatch.setattr(
        data_loading, "load_dataset", lambda *a, **k: loads.append(a) or load(*a, **k)
    )
    small_plant().to_csv("plant.csv")
    for seed in range(3):
        train(Cloning(), "plant.csv", seed=seed, **QUICK)
    assert len(loads) == 1
    small_plant(episodes=21).to_csv("plant.csv")
    assert train(Cloning(), "plant.csv", seed=3, **QUICK).record["dataset"]["transitions"] == 399


def test_python_and_the_command_line_share_a_run_and_leave_the_settings_alone():
    algorithm = SWDG.preset("quickstart", *TINY[1:])
    result = train(algorithm, updates=10)
    assert (algorithm.train.updates, algorithm.run_dir) == (20, None)
    offbeat("swdg", *TINY)
    assert json.loads((result.folder / "result.json").read_text())["updates"] == 20


def test_a_callers_logger_is_used():
    result = train(Cloning(), small_plant(), logger=CSVLogger("metrics", "mine"), **QUICK)
    assert metric_rows("mine") == metric_rows(result.folder)


def test_every_task_has_a_preset_that_leaves_the_algorithms_settings_alone():
    names = presets(Cloning)
    assert {"quickstart", "custom", "antmaze_umaze", "relocate_human"} <= set(names)
    for name in set(names) - {"quickstart", "custom"}:
        algorithm = Cloning.preset(name)
        assert parts.find_task(algorithm.data.name).reference
        usual = Cloning.preset("custom") if name.startswith("neorl2") else Cloning()
        assert (algorithm.lr, algorithm.train) == (0.01, usual.train)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sed": 1}, "no setting sed. Did you mean seed"),
        ({"batch_size": 1}, "Did you mean train.batch_size"),
        ({"train": {"updates": 0}}, "train.updates must be at least 1"),
        ({"seed": "one"}, "seed must be of type int"),
        ({"lr": nn.GELU}, "which a run cannot record"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(OffbeatError, match=message):
        train(Cloning(), small_plant(), **settings)


def test_a_mistake_in_a_class_is_named_before_any_update():
    class Undecorated(Cloning):
        alpha: float = 1.0

    class OtherActor(Cloning):
        def build(self, run):
            return replace(super().build(run), actor=nn.Linear(1, 1))

    class NoBatches(Cloning):
        def build(self, run):
            return replace(super().build(run), batches=run.transitions.to_dict())

    for kind, message in [
        (Undecorated, "Put @dataclass above Undecorated"),
        (OtherActor, "would stay untrained"),
        (NoBatches, "A dict is none of those"),
    ]:
        with pytest.raises(OffbeatError, match=message):
            train(kind(), small_plant(), **QUICK)


def test_the_health_check_and_the_curves_follow_an_algorithms_own_q():
    result = train(Cloning(guess=1000), small_plant(), **QUICK)
    assert result.diverged
    assert "train/my_value is 1000" in result.record["divergence"]
    offbeat("report", "runs")
    assert json.loads(Path("report/runs.json").read_text())["runs"][0]["curves"]["train/q"] == [
        [6],
        [1000],
    ]


def test_a_subclass_is_never_pooled_with_ours_or_shown_its_published_score():
    class Louder(parts.SWDGLoss):
        pass

    class Mine(SWDG):
        def make_loss(self, actor, critics):
            return super().make_loss(actor, critics, Louder)

    namesake = type("SWDG", (SWDG,), {})
    np.savez("log.npz", **parts.record("hopper-medium-v2", 300))
    small = ("critics.count=2", "actor.hidden=[8]", "critics.hidden=[8]", "eval.episodes=1")
    for number, kind in enumerate((SWDG, Mine, namesake)):
        train(kind.preset("hopper_medium", *small), "log.npz", run_dir=f"runs/{number}", **QUICK)
    offbeat("report", "runs")
    named = [
        (method.split(",")[0], published) for method, published in scores("Method", "Published")
    ]
    assert sorted(named) == [("Mine", ""), ("SWDG", "103.8"), ("SWDG (own)", "")]
    assert type(load_agent("runs/1").loss) is Louder


def test_runs_of_one_name_and_other_settings_are_kept_apart():
    log = parts.record("Pendulum-v1", 400)
    for seed in (0, 1):
        algorithm = Cloning(data=parts.Data(standardize=bool(seed)))
        folder = train(algorithm, log, seed=seed, eval={"env": "Pendulum-v1"}, **QUICK).folder
        record = json.loads((folder / "result.json").read_text()) | {"overrides": {}}
        del record["checksum"]
        (folder / "result.json").write_text(json.dumps(record))  # as if a default had moved
    offbeat("report", "runs")
    assert scores("Method") == [
        ("Cloning, data.standardize=false",),
        ("Cloning, data.standardize=true",),
    ]


def test_load_agent_reads_the_data_only_if_build_does():
    class Reading(Cloning):
        def build(self, run):
            agent = super().build(run)
            agent.loss.rows = len(run.transitions)
            return agent

    small_plant().to_csv("plant.csv")
    plain, reading = (train(kind(), "plant.csv", **QUICK).folder for kind in (Cloning, Reading))
    assert load_agent(reading).loss.rows == 380
    shutil.move("plant.csv", "moved.csv")
    train(Cloning(), small_plant(episodes=21), **QUICK)  # so that the process forgets it
    load_agent(plain)
    with pytest.raises(OffbeatError, match="is gone or has changed"):
        load_agent(reading)
    assert load_agent(reading, data="moved.csv").loss.rows == 380
    with pytest.raises(OffbeatError, match="was trained by Cloning"):
        load_agent(plain, Reading)


class Moody(nn.Module):
    """An actor with all that differs between training and acting."""

    def __init__(self, observations, actions):
        super().__init__()
        first = nn.utils.parametrizations.spectral_norm(nn.Linear(observations, 8))
        last = nn.utils.parametrizations.weight_norm(nn.Linear(8, actions))
        self.layers = nn.Sequential(first, nn.BatchNorm1d(8), nn.Dropout(0.5), last, nn.Tanh())

    def forward(self, observation):
        self.last_action = self.layers(observation)
        return self.last_action


@dataclass
class OutsideTheLoss(Algorithm):
    def build(self, run):
        actor = Moody(run.observation_size, run.action_size)
        rows = run.transitions[np.random.permutation(50)[:20]]

        def cloning(batch):
            return (actor(batch["observation"]) - batch["action"]).square().mean()

        phase = parts.Phase(cloning, [torch.optim.Adam(actor.parameters(), 0.01)])
        stepper = parts.PhasedStepper(CloningLoss(nn.Linear(1, 1), 0.0), [phase])
        return Agent(actor, stepper, run.batches(rows))


def test_an_actor_with_state_resumes_and_loads_exactly_on_rows_that_numpy_drew():
    train(OutsideTheLoss(), small_plant(), run_dir="parts", **QUICK | {"updates": 3})
    resumed, whole = (
        train(OutsideTheLoss(), small_plant(), run_dir=name, **QUICK) for name in ("parts", "whole")
    )
    assert resumed.policy.act([0.3]) == whole.policy.act([0.3])
    scalers, observation = whole.policy.scalers, torch.tensor([[0.3]])
    action = load_agent("parts").actor(scalers.observation(observation))
    torch.testing.assert_close(action, scalers.action(whole.policy.step(observation)))


@pytest.mark.parametrize("names", ["my_value", ["train/my_value"]])
def test_q_is_watched_however_it_is_named(names):
    class Named(Cloning):
        def build(self, run):
            return replace(super().build(run), q_outputs=names)

    assert train(Named(guess=1e6), small_plant(), **QUICK).record["diverged"]


def test_a_q_that_cannot_be_watched_is_not_passed_over_in_silence(caplog):
    class Changed(Cloning):
        def build(self, run):
            changes = {"gamma": None} if self.guess else {"q_outputs": ["q_min"]}
            return replace(super().build(run), **changes)

    train(Changed(), small_plant(), **QUICK)
    assert "not checked for divergence" in caplog.text
    with pytest.raises(OffbeatError, match="gamma="):
        train(Changed(guess=1.0), small_plant(), **QUICK)


def test_a_setting_that_would_be_ignored_is_refused():
    class Untyped(Cloning):
        lr = 1.0

    misspelt = Cloning()
    misspelt.hiden = (4,)
    cases = [(Untyped(), "Untyped.lr"), (misspelt, "mean hidden"), (Cloning(lr="x"), "type float")]
    for algorithm, message in cases:
        with pytest.raises(OffbeatError, match=message):
            train(algorithm, small_plant(), **QUICK)


def test_a_subclass_records_which_of_our_algorithms_it_builds_on():
    class Mine(SWDG):
        pass

    algorithm = Mine.preset("hopper_medium", "algorithm=edac")
    assert identity(algorithm)["overrides"] == {"algorithm": "edac"}


def test_loading_an_agent_imports_no_termination_rule():
    @dataclass
    class Eager(parts.ModelBased):
        def build(self, run):
            agent = Cloning().build(run)
            return replace(agent, batches=self.imagined_batches(run, agent.actor, tapes=False))

    rule = "def ends(following):\n    return following[..., 0] > 1e9\n"
    Path("my_rule.py").write_text(rule)
    world = {"members": 2, "elites": 2, "hidden": [8], "max_epochs": 2}
    rollouts = {"termination": "my_rule.py:ends", "count": 2, "buffer_rows": 900}
    result = train(Eager(), small_plant(), world=world, rollouts=rollouts, **QUICK)
    del sys.modules["my_rule"]
    assert load_agent(result.folder, Eager).batches is None
    assert "my_rule" not in sys.modules


@pytest.mark.usefixtures("uncompiled_graphs")
def test_runs_in_one_process_share_a_graph_which_a_short_trial_never_needs(monkeypatch, caplog):
    @dataclass
    class Closing(Cloning):
        """Its phase can reach the whole run."""

        def build(self, run):
            agent = super().build(run)
            phase = parts.Phase(lambda x: agent.loss(x.to(run.device)), agent.stepper.optimizers)
            return replace(agent, stepper=parts.PhasedStepper(agent.loss, [phase]))

    def graphs_after(updates, **settings):
        train(
            Closing(), small_plant(), **QUICK | {"updates": updates, "compile": "auto"}, **settings
        )
        return len(inductor._compiled) - 1  # the first shows that the compiler works

    monkeypatch.setattr(agent_training, "TRIAL_UPDATES", 5)
    assert (graphs_after(5), graphs_after(9), graphs_after(9, seed=1, lr=0.1)) == (0, 1, 1)
    assert "step by step" not in caplog.text
