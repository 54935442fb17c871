"""Minari data is scored in its own simulator, or trains unscored if that is broken or differs."""

import json
from collections import OrderedDict
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from helpers import TINY, offbeat, refusal
from offbeat import load_dataset, load_policy, make_env
from offbeat.components.runs.problem import Problem
from offbeat.components.runs.sections import Data

minari = pytest.importorskip("minari")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
NAME = "minari:plant-v0"
TRAIN = ("swdg", "--config-name=custom", *TINY[2:], f"data.name={NAME}", "run_dir=run")
SCORED = ("eval.episodes=1", "eval.every=4", "train.updates=8")


def box(*shape):
    return Box(-1, 1, shape)


class Plant(gymnasium.Env):
    """Observes at random. A test changes the class after recording it."""

    observation_space, action_space = Dict(flow=box(1), level=box(2, 3)), box(2)

    def observe(self):
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), float(np.sum(action)), False, False, {}


@pytest.fixture(autouse=True)
def registered(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))
    gymnasium.register("Plant-v0", f"{__name__}:Plant", max_episode_steps=10)
    yield
    del gymnasium.registry["Plant-v0"]


def record():
    collector = minari.DataCollector(gymnasium.make("Plant-v0"))
    collector.action_space.seed(0)
    for seed in range(2):
        collector.reset(seed=seed)
        for _ in range(10):
            collector.step(collector.action_space.sample())
    collector.create_dataset("plant-v0")
    collector.close()


def broken(*_, **__):
    raise RuntimeError("no licence")


def result():
    return json.loads(Path("run/result.json").read_text())


@pytest.mark.parametrize(
    ("attribute", "value", "words"),
    [
        ("observation_space", Dict(flow=box(2), level=box(2, 3)), "other observations"),
        ("observation_space", Dict(flow=box(1), level=box(3, 2)), "level (3, 2), where the data"),
        ("observation_space", Dict(heat=box(1), level=box(2, 3)), "heat (1,)"),
        ("observation_space", box(7), "an array of shape (7,)"),
        ("action_space", box(3), "other actions"),
        ("action_space", Discrete(2), "Discrete(2)"),
        ("action_space", Box(-np.inf, np.inf, (2,)), "bounded actions"),
        ("reset", broken, "fails at a reset (RuntimeError: no licence)"),
        ("step", broken, "fails at a step (RuntimeError: no licence)"),
        ("observe", lambda _: {"flow": np.zeros(1)}, "fails at a reset"),
        ("observe", lambda _: {"flow": np.zeros(2), "level": np.zeros((2, 3))}, "at a reset"),
        ("observe", lambda _: {"flow": np.full(1, np.nan), "level": np.zeros((2, 3))}, "finite"),
    ],
)
def test_a_simulator_that_is_broken_or_differs_is_not_used(attribute, value, words, monkeypatch):
    record()
    monkeypatch.setattr(Plant, attribute, value)
    problem = Problem.load(Data(name=NAME), None)
    assert (problem.task, problem.scored_on) == (None, None)
    assert words in problem.simulator_fault


def test_a_simulator_with_its_entries_in_another_order_is_flattened_like_the_data(monkeypatch):
    monkeypatch.setattr(Plant, "observe", lambda _: {"flow": np.ones(1, "f"), "level": level})
    level = np.zeros((2, 3), "f")
    record()
    monkeypatch.setattr(Plant, "observation_space", Dict(OrderedDict(level=box(2, 3), flow=box(1))))
    assert Problem.load(Data(name=NAME), None).scored_on == NAME
    for steps in (load_dataset(NAME)[:], make_env(NAME).rollout(2)):
        assert steps["observation"][0].tolist() == [1, 0, 0, 0, 0, 0, 0]


@pytest.mark.slow
def test_a_run_says_why_it_is_unscored_and_resumes_once_the_simulator_is_mended(capsys):
    record()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Plant, "step", broken)
        offbeat(*TRAIN, *SCORED)
        said = capsys.readouterr()
        assert "no licence). Training goes on without this simulator" in said.err
        assert "no licence" in said.out
        assert (result()["updates"], result()["return"], result()["evaluation"]) == (8, None, None)
        assert "fails at a step" in result()["unscored"]
        assert "no licence" in refusal(capsys, *TRAIN, *SCORED, f"eval.env={NAME}")
    offbeat(*TRAIN, *SCORED, "train.updates=12")
    assert (result()["unscored"], result()["evaluation"]["task"]) == (None, NAME)


def test_a_simulator_that_fails_in_a_later_evaluation_leaves_the_run_unscored(monkeypatch, capsys):
    record()
    step, calls = Plant.step, iter(range(15))  # the trial and the first evaluation pass
    monkeypatch.setattr(Plant, "step", lambda env, action: (next(calls), step(env, action))[1])
    offbeat(*TRAIN, *SCORED)
    assert capsys.readouterr().err.count("goes on without this simulator") == 1
    assert Path("run/metrics/scalars/eval/return.csv").read_text().count("\n") == 1
    assert (result()["updates"], result()["return"], result()["evaluation"]) == (8, None, None)
    assert "fails at a step" in result()["unscored"]


def test_discrete_spaces_are_numbers_in_the_simulator_as_in_the_data(monkeypatch):
    monkeypatch.setattr(Plant, "observation_space", Dict(level=box(2), mode=Discrete(3)))
    monkeypatch.setattr(Plant, "action_space", Discrete(4))
    record()
    offbeat(*TRAIN, *SCORED)
    action = load_policy("run").act({"mode": 2, "level": [0.3, -0.1]}).item()
    assert action in range(4)
    assert 0 <= result()["return"] <= 30
