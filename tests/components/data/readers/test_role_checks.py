"""Mappings that the data contradicts, and plant logs that only look as if it did."""

import re

import numpy as np
import pandas as pd
import pytest

from offbeat import OffbeatError, load_dataset

rng = np.random.default_rng(0)
EPISODE, STEP = np.divmod(np.arange(300), 30)
STATES = 5 * rng.normal(size=(10, 1, 3)) + 0.05 * rng.normal(size=(10, 31, 3)).cumsum(1)
OBS, NEXT_OBS = STATES[:, :-1].reshape(300, 3), STATES[:, 1:].reshape(300, 3)
LAST = STEP == 29
CRASHED = LAST & (EPISODE % 2 == 0)
ROWS = {"obs": OBS, "action": rng.normal(size=300), "reward": rng.normal(size=300)}
TABLE = ROWS | {"episode": EPISODE}
CODES = rng.integers(3, size=300)
ALLOWED = (rng.random((300, 3)) < 0.5) | np.eye(3, dtype=bool)[CODES]


def load(table, **columns):
    return load_dataset(table, columns=columns)


def answers(table, question, **columns):
    """Return the settings that the question shows, as (role, names)."""
    with pytest.raises(OffbeatError, match=question) as raised:
        load(table, **columns)
    shown = re.findall(r"data\.columns\.(\w+)=(?:\[(.*?)\]|(\w+))", str(raised.value))
    return [(role, name or re.findall(r"[^,]+", names)) for role, names, name in shown]


def test_a_successor_among_the_observations():
    table = TABLE | {"obs_after": NEXT_OBS}
    *successor, known = answers(table, "'obs_after_0' .* equals 'obs_0' of the next row")
    assert successor == [("observations", ["obs"]), ("next_observations", ["obs_after"])]
    after = load(table, **dict(successor))[:]["next", "observation"]
    np.testing.assert_array_equal(after, np.float32(NEXT_OBS))
    assert len(load(table, **dict([known])).observation_names) == 6
    assert answers(table, "shown the future", observations="obs*", episode=[])[:2] == successor


@pytest.mark.parametrize("flag", [CRASHED, CRASHED * 1.0, np.where(CRASHED, "yes", "no")])
@pytest.mark.parametrize("others", [{}, {"terminated": np.zeros(300, bool)}])
def test_an_unused_flag_on_some_episodes_ends(flag, others):
    table = TABLE | others | {"tripped": flag}
    shown = answers(table, "'tripped' is not used")
    counts = [load(table, **dict([answer]))[:]["next", "terminated"].sum() for answer in shown]
    assert counts == [5, 0, 0]


def test_an_unused_flag_for_both_kinds_of_end_is_not_offered_as_terminated():
    table = TABLE | {"truncated": LAST & ~CRASHED}
    assert answers(table | {"over": LAST}, "rename it to 'done'") == [("terminated", [])]
    assert load(table | {"done": LAST})[:]["next", "terminated"].sum() == 5


def test_an_unused_flag_where_one_recording_jumps():
    table = ROWS | {"reset": LAST}
    _, truncated, unused = answers(table, "'reset' is not used, but .* jump", episode=[])
    assert [len(load(table, episode=[], **dict([a]))) for a in (truncated, unused)] == [290, 299]
    answers(ROWS | {"fresh": STEP == 0}, "rename it to 'episode_starts'", episode=[])
    assert len(load(ROWS | {"episode_starts": STEP == 0}, episode=[])) == 290


def test_a_terminal_that_may_be_the_time_limit():
    table = TABLE | {"terminal": LAST, "done": LAST}
    shown = answers(table, "'terminal' is true exactly where an episode reaches 30 steps")
    assert [load(table, **dict([a]))[:]["next", "terminated"].sum() for a in shown] == [0, 10]


def test_an_episode_column_that_is_a_flag():
    table = ROWS | {"end": LAST}
    episode, _, truncated = answers(table, "'end' .* is a flag", episode="end")
    assert len(load(table, **dict([episode, truncated]))) == 290
    table = ROWS | {"episode_starts": STEP == 0}
    shown = answers(table, "marks each episode's first row", episode="episode_starts")
    assert len(load(table, **dict(shown))) == 290
    assert len(load(ROWS | {"episode": np.arange(300) % 2})) == 298


@pytest.mark.parametrize(
    ("role", "extra"),
    [
        ("actions", {"action_0": CODES, "action_mask": rng.random((300, 3)) < 0.5}),
        ("actions", {"action_0": CODES, "action_open": ALLOWED}),
        ("observations", {"action": CODES, "obs_mask": ALLOWED}),
    ],
)
def test_a_pattern_that_has_caught_a_mask(role, extra):
    table = {name: TABLE[name] for name in ("episode", "obs", "reward")} | extra
    shown = answers(table, f"the {role} seem to include a mask")
    key = role.removesuffix("s")
    without, including = (load(table, **dict([answer]))[:][key].shape[1] for answer in shown)
    assert including - without == 3


@pytest.mark.parametrize("episode", ["episode", []])
def test_an_ordinary_plant_raises_no_question(episode):
    temperature, command = rng.normal(size=301).cumsum(), rng.random(301) < 0.3
    valve, change = rng.random(301), np.arange(300) % 40 == 39
    plant = {
        "episode": EPISODE,
        "obs_temp": temperature[1:],
        "obs_temp_prev": temperature[:-1],
        "obs_history": np.stack([temperature[1:], temperature[:-1]], 1),
        "obs_constant": np.ones(300),
        "obs_spare": np.ones(300),
        "obs_setpoint": 10.0 * (np.arange(300) // 40),
        "obs_slow": temperature[np.arange(300) // 7],
        "obs_pump_requested": command[1:],
        "obs_pump_available": command[:-1],
        "obs_valve": valve[:-1],
        "action_valve": valve[1:],
        "action_heater": command[1:],
        "reward": temperature[1:],
        "setpoint_changes": change,
        "alarm": rng.random(300) < 0.05,
        "manual": EPISODE == 3,
        "never": np.zeros(300, bool),
        "operator": ["Ada"] * 300,
        "time": pd.date_range("2024-01-01", periods=300, freq="min"),
    }
    assert len(load(plant, episode=episode)) == (290 if episode else 299)


def test_flags_that_add_nothing_raise_no_question():
    table = TABLE | {"terminated": CRASHED, "truncated": LAST & ~CRASHED}
    extra = {"done": LAST, "failed": CRASHED, "out_of_time": LAST & ~CRASHED, "first": STEP == 0}
    assert len(load(table | extra)) == 295
