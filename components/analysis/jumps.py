"""Steps that look like the seam of two recordings."""

import numpy as np
import torch
from tensordict import TensorDictBase

from offbeat.components.data.columns import BLOCK_ROWS
from offbeat.components.data.dataset import OfflineDataset
from offbeat.components.data.episodes import history_ends
from offbeat.components.data.log import name_rows
from offbeat.components.modules.scalers import mean_and_scale

FITTED_ROWS = 50_000
USUAL, FACTOR = 0.9, 8  # a jump's error is this many times that quantile of the column's errors
MIN_ERROR = 0.25  # and this many of the column's standard deviations
SHARE = 0.25  # in this share of the columns


def find_breaks(dataset: OfflineDataset) -> np.ndarray:
    """Transitions whose stored successor is not the next row, though no episode ends there."""
    logged = dataset[:]
    return np.flatnonzero(history_ends(logged) & ~logged["next", "done"][:, 0])


def find_jumps(dataset: OfflineDataset) -> np.ndarray:
    """Transitions that a linear model of the plant gets far more wrong than it usually does."""
    logged = dataset[:]
    drawn = torch.randperm(len(logged), generator=torch.Generator().manual_seed(0))[:FITTED_ROWS]
    moments = [mean_and_scale(logged[key]) for key in ("observation", "action")]

    def standardised(steps: TensorDictBase) -> tuple[torch.Tensor, torch.Tensor]:
        (mean, scale), (action_mean, action_scale) = moments
        now = (steps["observation"] - mean) / scale
        inputs = [now, (steps["action"] - action_mean) / action_scale, torch.ones(len(now), 1)]
        return torch.cat(inputs, -1), (steps["next", "observation"] - mean) / scale - now

    inputs, change = standardised(logged[drawn])
    weights = torch.linalg.lstsq(inputs, change, rcond=1e-5, driver="gelsd").solution
    usual = np.quantile((inputs @ weights - change).abs(), USUAL, axis=0)
    limit = torch.as_tensor(FACTOR * usual).clamp(min=MIN_ERROR)
    moves = (change != 0).float().mean(0) > 1 - USUAL  # a switch or a set point only ever jumps
    votes = []
    for block in logged.split(BLOCK_ROWS):
        inputs, change = standardised(block)
        votes.append(((inputs @ weights - change).abs() > limit)[:, moves].sum(-1))
    is_jump = torch.cat(votes) >= max(1, SHARE * int(moves.sum()))
    return np.flatnonzero(is_jump & logged["next", "observed"][:, 0])


def describe_jumps(dataset: OfflineDataset) -> list[str]:
    notes, rows = [], dataset.source_rows
    if len(breaks := find_breaks(dataset)):
        notes.append(f"The next row is not the stored successor after {name_rows(rows[breaks])}.")
    if len(jumps := find_jumps(dataset)):
        notes.append(
            f"Observations jump suspiciously after {name_rows(rows[jumps])}. If the plant was "
            "reset or steps are missing there, mark that in the episode or the step column."
        )
    return notes
