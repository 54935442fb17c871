"""Three episodes whose transitions are known, and every container that can hold them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import torch

from helpers import write_hdf5

# The first episode terminates after 4 steps. The others reach the time limit of 6.
EPISODE = np.repeat([0, 1, 2], [4, 6, 6])
STEP = np.concatenate([np.arange(4), np.arange(6), np.arange(6)])
LAST = np.append(np.diff(EPISODE) > 0, True)
TERMINATED, TRUNCATED = LAST & (EPISODE == 0), LAST & (EPISODE > 0)
_states = np.random.default_rng(0).normal(size=(3, 7, 6)).astype(np.float32)
OBS, NEXT_OBS = _states[EPISODE, STEP], _states[EPISODE, STEP + 1]
ACTION = np.random.default_rng(1).uniform(-1, 1, (16, 2)).astype(np.float32)
REWARD = np.linspace(1, 2, 16, dtype=np.float32)


def assert_is_the_log(dataset, *, successors, actions=ACTION):
    """Without stored successors, the last rows of the two truncated episodes are dropped."""
    kept = np.ones(16, bool) if successors else ~TRUNCATED
    observed = np.ones(16, bool) if successors else ~LAST
    truncated = TRUNCATED if successors else np.roll(TRUNCATED, -1)
    expected = {
        "observation": OBS,
        "action": actions,
        ("next", "observation"): np.where(observed[:, None], NEXT_OBS, OBS),
        ("next", "reward"): REWARD[:, None],
        ("next", "terminated"): TERMINATED[:, None],
        ("next", "truncated"): truncated[:, None],
        ("next", "observed"): observed[:, None],
    }
    for key, values in expected.items():
        np.testing.assert_array_equal(dataset[:][key], values[kept], err_msg=str(key))


def assert_same_transitions(dataset, expected):
    torch.testing.assert_close(dataset[:].to_dict(), expected[:].to_dict(), rtol=0, atol=0)


def by_path(arrays, prefix=""):
    flat = {}
    for name, value in arrays.items():
        is_group = isinstance(value, dict)
        flat |= by_path(value, f"{prefix}{name}/") if is_group else {prefix + name: value}
    return flat


def rows_of(value):
    """A list with an entry for each row: a number, a list or a dictionary."""
    if not isinstance(value, dict):
        return value.tolist()
    rows = zip(*map(rows_of, value.values()), strict=True)
    return [dict(zip(value, row, strict=True)) for row in rows]


def in_array_files(arrays):
    np.savez("log.npz", **by_path(arrays))
    return [arrays, "log.npz", write_hdf5(Path("log.h5"), by_path(arrays))]


def in_frames(arrays):
    lists = {name: rows_of(value) for name, value in arrays.items()}
    pyarrow.parquet.write_table(pa.table(lists), "log.parquet")
    return ["log.parquet", pd.DataFrame(lists)]


def in_csv(arrays):
    columns = {}
    for name, value in by_path(arrays).items():
        flat = value.reshape(len(value), -1).T
        columns |= {name if len(flat) == 1 else f"{name}_{i}": c for i, c in enumerate(flat)}
    pd.DataFrame(columns).to_csv("log.csv", index=False)
    return "log.csv"
