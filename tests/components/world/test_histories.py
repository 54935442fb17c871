"""Shuffled transitions go back into their episodes, and are never taken for short ones."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from helpers import TINY_NEUBAY, metric_rows, offbeat, refusal
from offbeat import load_dataset
from offbeat.components import Policy, Scalers, TanhGaussianActor
from offbeat.components.world.histories import Histories


def log(lengths=(30,) * 10, share=1.0, timeouts=False, terminal=False):
    """A shuffled share of the rows of some episodes. The observation counts the steps."""
    rng = np.random.default_rng(0)
    state = np.concatenate([100 * place + np.arange(n) for place, n in enumerate(lengths)])
    is_last = np.append(np.diff(state) != 1, True)
    columns = {
        "observations": state[:, None].astype(float),
        "next_observations": state[:, None] + 1.0,
        "actions": rng.uniform(-1, 1, (len(state), 1)),
        "rewards": rng.normal(size=len(state)),
        "terminals": is_last & terminal,
    } | ({"timeouts": is_last} if timeouts else {})
    rows = rng.permutation(len(state))[: int(share * len(state))]
    return {name: column[rows] for name, column in columns.items()}


def histories_of(columns):
    logged = load_dataset(columns)[:]
    return Histories.of(logged), logged


@pytest.mark.parametrize("flags", [{}, {"timeouts": True}, {"terminal": True}])
def test_shuffled_rows_are_put_back_into_their_episodes(flags):
    histories, logged = histories_of(log([40, 7, 25], **flags))
    assert (histories.episode_length, histories.are_whole) == (40, True)
    ordered = histories.in_order(logged)
    cuts = ordered["next", "done"][:, 0].nonzero()[:-1, 0] + 1
    episodes = sorted(part.tolist() for part in ordered["observation"][:, 0].tensor_split(cuts))
    assert episodes == [list(range(40)), list(range(100, 107)), list(range(200, 225))]
    assert int(ordered["next", "terminated"].sum()) == (3 if "terminal" in flags else 0)


def test_rows_in_order_and_episodes_that_end_at_once_are_left_alone():
    columns = log([40, 7, 25])
    order = columns["observations"][:, 0].argsort()
    in_order = {name: column[order] for name, column in columns.items()}
    assert histories_of(in_order)[0] == Histories(40)
    assert histories_of(log([1] * 50, terminal=True))[0] == Histories(1)


def test_a_state_that_two_episodes_visit_joins_nothing_and_a_cycle_ends():
    steps = [(1, 2), (7, 8), (2, 3), (5, 2), (9, 7), (2, 6), (8, 9), (4, 4), (20, 21), (0, 1)]
    states = np.array(steps, float)
    columns = log([len(steps)]) | {
        "observations": states[:, :1],
        "next_observations": states[:, 1:],
    }
    histories, logged = histories_of(columns)
    ordered = histories.in_order(logged)
    assert ordered["observation"][~ordered["next", "done"]].tolist() == [0]
    assert sorted(histories.order.tolist()) == list(range(len(steps)))


def test_in_a_sample_the_flags_give_the_length_and_nothing_else_does():
    sample = {"lengths": [50] * 1000, "share": 0.1}
    for flags in ({"timeouts": True}, {"terminal": True}):
        histories, _ = histories_of(log(**sample, **flags))
        assert (histories.episode_length, histories.are_whole) == (pytest.approx(50, 0.25), False)
    assert histories_of(log(**sample))[0].episode_length is None


def neubay(*overrides):
    # A fixed horizon turns the uncertainty's threshold off, so only the step limit ends a rollout.
    tiny = (*TINY_NEUBAY[2:], "world.lr=0.02", "rollouts.horizon=99", "train.updates=2")
    return ("neubay", "--config-name=custom", *tiny, "data.path=log.npz", "run_dir=run", *overrides)


def stored_limit():
    return json.loads(Path("run/rollouts.json").read_text())["values"]["step_limit"]


def longest_rollout():
    return float(metric_rows("run")["rollouts/horizon_max"][-1].split(",")[1])


def test_neubay_imagines_whole_episodes_and_an_older_run_goes_on_as_it_began(capsys):
    np.savez("log.npz", **log())
    offbeat(*neubay("rollouts.count=20"))
    assert "back into episodes, of up to 30 steps" in capsys.readouterr().err
    assert stored_limit() == 30
    assert 20 < longest_rollout() <= 30

    Path("run/rollouts.json").unlink()
    offbeat(*neubay("rollouts.count=20", "train.updates=40"))
    assert "goes on as it began" in capsys.readouterr().err
    assert longest_rollout() <= 2


@pytest.mark.slow
def test_neubay_asks_for_the_length_that_the_data_does_not_give(capsys):
    np.savez("log.npz", **log([30] * 100, share=0.1))
    assert "rollouts.step_limit=" in refusal(capsys, *neubay("rollouts.horizon=null"))
    assert not Path("run/world").exists()
    offbeat(*neubay("rollouts.step_limit=25"))
    assert longest_rollout() == 25


def test_rank_plays_whole_episodes_or_asks_for_their_length(capsys):
    def rank(columns, *options):
        np.savez("log.npz", **columns)
        capsys.readouterr()
        offbeat(*command, *options)
        return json.loads(capsys.readouterr().out)

    torch.manual_seed(0)
    Policy(TanhGaussianActor(1, 1, [4]), Scalers(1, [-1], [1])).save("policy")
    command = ("rank", "policy", "--data", "log.npz", "--epochs", 8, "--episodes", 1, "--json")
    outcome = rank(whole := log())
    assert outcome["steps"] == 30
    assert outcome["logged_return"] == pytest.approx(whole["rewards"].sum() / 10, abs=1e-4)

    outcome = rank(sample := log([30] * 100, share=0.1), "--steps", 12)
    assert (outcome["steps"], outcome["choice"]) == (12, None)
    assert outcome["logged_return"] == pytest.approx(12 * sample["rewards"].mean(), abs=1e-4)
    assert "--steps" in refusal(capsys, *command)
