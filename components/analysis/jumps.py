"""Steps that look like the seam of two recordings."""

import numpy as np
import torch
from torch import Tensor

from offbeat.components.data.columns import BLOCK_ROWS
from offbeat.components.data.dataset import OfflineDataset
from offbeat.components.data.episodes import history_ends
from offbeat.components.data.log import name_rows
from offbeat.components.policies.scalers import mean_and_scale

FITTED_ROWS = 50_000
USUAL, FACTOR = 0.9, 8  # a jump's error is this many times that quantile of the column's errors
MIN_ERROR = 0.25  # and this many of the column's standard deviations
SHARE = 0.25  # in this share of the columns
FARTHEST = 100  # standard deviations
GROUP = 128  # columns in one linear model, whose cost grows with the square of their number


def find_breaks(dataset: OfflineDataset) -> np.ndarray:
    """Transitions whose stored successor is not the next row, though no episode ends there."""
    logged = dataset[:]
    return np.flatnonzero(history_ends(logged) & ~logged["next", "done"][:, 0])


def find_jumps(dataset: OfflineDataset) -> np.ndarray:
    """Transitions that a linear model of the plant gets far more wrong than it usually does."""
    logged = dataset[:]
    votes, voters = torch.zeros(len(logged), dtype=torch.int64), 0
    groups = (logged[key].split(GROUP, dim=1) for key in ("observation", ("next", "observation")))
    for observations, successors in zip(*groups, strict=True):
        surprises, moving = _surprises(observations, logged["action"][:, :GROUP], successors)
        votes, voters = votes + surprises, voters + moving
    is_jump = votes >= max(1, SHARE * voters)
    return np.flatnonzero(is_jump & logged["next", "observed"][:, 0])


def _surprises(observations: Tensor, actions: Tensor, successors: Tensor) -> tuple[Tensor, int]:
    """Return in how many of the moving columns each step is a surprise, and how many move."""
    mean, scale = mean_and_scale(observations, keep_outliers=False)
    action_mean, action_scale = mean_and_scale(actions, keep_outliers=False)

    def standardised(rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        now = (observations[rows] - mean) / scale
        inputs = [now, (actions[rows] - action_mean) / action_scale, torch.ones(len(now), 1)]
        return torch.cat(inputs, -1), (successors[rows] - mean) / scale - now

    drawn = torch.randperm(len(actions), generator=torch.Generator().manual_seed(0))[:FITTED_ROWS]
    inputs, change = standardised(drawn)
    # An outlier would bend the fit for every other row.
    inputs, change = inputs.clamp(-FARTHEST, FARTHEST), change.clamp(-FARTHEST, FARTHEST)
    weights = torch.linalg.lstsq(inputs, change, rcond=1e-5, driver="gelsd").solution
    usual = np.quantile((inputs @ weights - change).abs(), USUAL, axis=0)
    limit = torch.as_tensor(FACTOR * usual).clamp(min=MIN_ERROR)
    moves = (change != 0).float().mean(0) > 1 - USUAL  # a switch or a set point only ever jumps
    surprises = []
    for start in range(0, len(actions), BLOCK_ROWS):
        inputs, change = standardised(slice(start, start + BLOCK_ROWS))
        surprises.append(((inputs @ weights - change).abs() > limit)[:, moves].sum(-1))
    return torch.cat(surprises), int(moves.sum())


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
