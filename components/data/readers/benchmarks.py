"""Read the file layouts of D4RL (Fu et al., 2020) and NeoRL (Qin et al., 2022)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from offbeat.components.data.columns import VECTORS, as_array, read_columns
from offbeat.components.data.log import Log
from offbeat.components.data.readers.nesting import join_group
from offbeat.components.errors import DataError

ANT_SIZE = 29  # AntMaze's observation size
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
    """Read D4RL's columns. Raw AntMaze data is also cut wherever the ant was reset."""
    present = {path.partition("/")[0] for path in arrays}
    vectors = {name: join_group(arrays, name) for name in VECTORS if name in present}
    shapes = {name: shape for name, (_, shape) in vectors.items()}
    columns = read_columns({**arrays, **{name: array for name, (array, _) in vectors.items()}})
    if shapes.get("next_observations", shapes["observations"]) != shapes["observations"]:
        raise DataError(
            f"'next_observations' has the entries {shapes['next_observations']}, and "
            f"'observations' has {shapes['observations']}."
        )
    action_shape = None if isinstance(shapes["actions"], dict) else shapes["actions"]
    log = Log(columns, observation_shape=shapes["observations"], action_shape=action_shape)
    is_antmaze = "infos/goal" in arrays and columns["observations"].shape[1] == ANT_SIZE
    if not is_antmaze or "next_observations" in columns:
        return log
    # In AntMaze, `terminals` means "at the goal", and the trajectory continues past it.
    # Some files misplace their time-outs, so a jump in position also counts as one.
    distances = np.linalg.norm(np.diff(columns["observations"][:, :2], axis=0), axis=1)
    jumps = np.append(distances > ANT_JUMP, False) & ~columns["timeouts"]
    timeouts = columns["timeouts"] = columns["timeouts"] | jumps
    timeouts[-1] = True
    columns |= {"observed": ~timeouts, "episode": np.cumsum(timeouts) - timeouts}
    note = f"The ant is moved back with no time-out {jumps.sum():,} times. Episodes are cut there."
    log.notes += [note] if jumps.any() else []
    return log


def is_neorl(arrays: Mapping[str, Any]) -> bool:
    """Return whether the arrays have NeoRL's names and a locomotion task's observation size.

    NeoRL's other tasks have other step limits, and are read as tables.
    """
    has_names = all(name in arrays for name in (*NEORL_NAMES.values(), "index"))
    return has_names and as_array("obs", arrays["obs"]).shape[1:] in [(n,) for n in NEORL_SIZES]


def read_neorl(arrays: Mapping[str, Any]) -> Log:
    """Read NeoRL's columns, splitting `done` into terminals and time-outs by episode length."""
    columns = read_columns(
        {d4rl_name: arrays[neorl_name] for d4rl_name, neorl_name in NEORL_NAMES.items()}
    )
    done = columns["terminals"]
    episode_ends = np.union1d(np.flatnonzero(done) + 1, len(done))
    index = np.union1d(as_array("index", arrays["index"])[...], [0, len(done)])[1:]
    if not np.array_equal(episode_ends, index):
        row = np.setxor1d(episode_ends, index)[0] - 1
        raise DataError(f"columns 'done' and 'index' disagree on an episode's end at row {row:g}.")
    columns["timeouts"] = np.zeros_like(done)
    columns["timeouts"][episode_ends - 1] = np.diff(episode_ends, prepend=0) >= NEORL_STEP_LIMIT
    columns["terminals"] = done & ~columns["timeouts"]
    return Log(columns)
