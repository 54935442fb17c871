"""D4RL's and NeoRL's layouts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from offbeat.components.data.columns import as_array, read_columns
from offbeat.components.data.log import Log
from offbeat.components.errors import DataError

ANT_SIZE = 29
ANT_JUMP = 1.0  # a real step moves the ant less than half as far

NEORL_NAMES = {
    "observations": "obs",
    "actions": "action",
    "next_observations": "next_obs",
    "rewards": "reward",
    "terminals": "done",
}
NEORL_SIZES, NEORL_STEP_LIMIT = (12, 18), 1000


def read_d4rl(arrays: Mapping[str, Any]) -> Log:
    columns = read_columns(arrays)
    is_antmaze = "infos/goal" in arrays and columns["observations"].shape[1] == ANT_SIZE
    if not is_antmaze or "next_observations" in columns:
        return Log(columns)
    # `terminals` means "at the goal", and the ant goes on. Some files misplace their time-outs.
    moves = np.linalg.norm(np.diff(columns["observations"][:, :2], axis=0), axis=1)
    jumps = np.append(moves > ANT_JUMP, False) & ~columns["timeouts"]
    cuts = columns["timeouts"] = columns["timeouts"] | jumps
    cuts[-1] = True
    columns |= {"observed": ~cuts, "episode": np.cumsum(cuts) - cuts}
    note = f"The ant is moved back with no time-out {jumps.sum():,} times. Episodes are cut there."
    return Log(columns, notes=[note] if jumps.any() else [])


def is_neorl(arrays: Mapping[str, Any]) -> bool:
    """Other tasks in this layout have other step limits, and are read as tables."""
    has_names = all(name in arrays for name in (*NEORL_NAMES.values(), "index"))
    return has_names and as_array("obs", arrays["obs"]).shape[1:] in [(n,) for n in NEORL_SIZES]


def read_neorl(arrays: Mapping[str, Any]) -> Log:
    """`done` covers both kinds of end: an episode shorter than the limit was terminated."""
    columns = read_columns({ours: arrays[theirs] for ours, theirs in NEORL_NAMES.items()})
    done = columns["terminals"]
    stops = np.union1d(np.flatnonzero(done) + 1, len(done))
    index = np.union1d(as_array("index", arrays["index"])[...], [0, len(done)])[1:]
    if not np.array_equal(stops, index):
        row = np.setxor1d(stops, index)[0] - 1
        raise DataError(f"columns 'done' and 'index' disagree on an episode's end at row {row:g}.")
    columns["timeouts"] = np.zeros_like(done)
    columns["timeouts"][stops - 1] = np.diff(stops, prepend=0) >= NEORL_STEP_LIMIT
    columns["terminals"] = done & ~columns["timeouts"]
    return Log(columns)
