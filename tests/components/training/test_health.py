import json
import math
from pathlib import Path

import pytest

from helpers import TINY, TINY_NEUBAY, offbeat
from offbeat.components import Health

SHORT = {"rollouts/horizon_median": 2, "rollouts/ended_uncertain": 0.9}


def warned(*logs, is_last=False, **options):
    health = Health((1.0, 2.0), 0.9, **options)
    for number, metrics in enumerate(logs, start=1):
        health(metrics, number, is_last and number == len(logs))
    return list(health.warnings)


def test_the_range_of_q_by_hand():
    health = Health((1.0, 2.0), 0.9, bonus=0.5)
    assert health.q_range() == pytest.approx((0, 25))
    health({"train/alpha": 2.0, "train/entropy": -3.0, "rollouts/reward_max": 4.0}, 1)
    health({"train/alpha": 0.1, "train/entropy": -3.0, "rollouts/reward_max": 3.0}, 2)
    assert health.q_range() == pytest.approx((-50, 45))
    assert Health((-2.0, -1.0), 0.5).q_range() == (-4, 0)
    assert Health((1.0, 2.0), 1.0).q_range() == (-math.inf, math.inf)


@pytest.mark.parametrize("name", ["train/q", "train/q_real", "train/q_imagined"])
@pytest.mark.parametrize(
    ("q", "expected"), [(-1.1, ["q_low"]), (-0.9, []), (20.9, []), (21.1, ["q_high"])]
)
def test_q_may_leave_its_range_by_a_twentieth(name, q, expected):
    assert warned({name: q}) == expected


def test_horizons_collapse_only_if_uncertainty_keeps_them_short():
    assert warned(SHORT, SHORT, SHORT) == warned(SHORT, is_last=True) == ["horizons"]
    assert warned(SHORT, SHORT, SHORT | {"rollouts/horizon_median": 50}, SHORT, SHORT) == []
    assert warned(SHORT | {"rollouts/ended_uncertain": 0.1}, is_last=True) == []
    assert warned(SHORT, is_last=True, step_limit=5) == []


@pytest.mark.parametrize(
    ("pipeline", "harm", "words"),
    [
        (("swdg", *TINY), ("critics.lr=3", "tau=0.5", "gamma=0.5"), "allow only"),
        (("neubay", *TINY_NEUBAY), ("rollouts.quantile=0", "rollouts.horizon=null"), "collapsed"),
    ],
)
def test_a_run_warns_once_even_across_resuming(pipeline, harm, words, capsys):
    offbeat(*pipeline, "run_dir=well")
    assert "Warning" not in capsys.readouterr().err
    for updates in (20, 40):
        offbeat(*pipeline, *harm, "run_dir=ill", f"train.updates={updates}")
    told = capsys.readouterr().err
    stored = json.loads(Path("ill/result.json").read_text())["warnings"]
    assert words in stored[0]
    assert told.count("Warning") == len(stored)
