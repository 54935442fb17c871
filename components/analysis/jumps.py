"""Detect unflagged discontinuities in a dataset, such as resets or joined recordings."""

import numpy as np
import torch
from torch import Tensor

from offbeat.components.data.columns import BLOCK_ROWS
from offbeat.components.data.dataset import OfflineDataset
from offbeat.components.data.episodes import history_ends
from offbeat.components.data.log import format_rows
from offbeat.components.policies.scalers import mean_and_scale

FITTED_ROWS = 50_000
# A step is a jump if, in SHARE of the moving columns, its error exceeds both MIN_ERROR standard
# deviations and FACTOR times the QUANTILE of that column's errors.
QUANTILE, FACTOR, MIN_ERROR, SHARE = 0.9, 8, 0.25, 0.25
CLIP = 100  # standard deviations at which the fitted rows are clipped
GROUP = 128  # columns in one linear model, whose cost grows with the square of their number


def find_breaks(dataset: OfflineDataset) -> np.ndarray:
    """Return the indices of mid-episode transitions that the next row does not continue."""
    logged = dataset[:]
    return np.flatnonzero(history_ends(logged) & ~logged["next", "done"][:, 0])


def find_jumps(dataset: OfflineDataset) -> np.ndarray:
    """Return the indices of transitions on which a linear dynamics model errs unusually far."""
    logged = dataset[:]
    votes, voters = torch.zeros(len(logged), dtype=torch.int64), 0
    groups = (logged[key].split(GROUP, dim=1) for key in ("observation", ("next", "observation")))
    for observations, next_observations in zip(*groups, strict=True):
        large_errors, moving = _count_large_errors(
            observations, logged["action"][:, :GROUP], next_observations
        )
        votes, voters = votes + large_errors, voters + moving
    is_jump = votes >= max(1, SHARE * voters)
    return np.flatnonzero(is_jump & logged["next", "observed"][:, 0])


def _count_large_errors(
    observations: Tensor, actions: Tensor, next_observations: Tensor
) -> tuple[Tensor, int]:
    """Return each step's count of moving columns with a large error, and how many columns move."""
    mean, scale = mean_and_scale(observations, keep_outliers=False)
    action_mean, action_scale = mean_and_scale(actions, keep_outliers=False)

    def standardised(rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        state = (observations[rows] - mean) / scale
        inputs = [state, (actions[rows] - action_mean) / action_scale, torch.ones(len(state), 1)]
        return torch.cat(inputs, -1), (next_observations[rows] - mean) / scale - state

    sample = torch.randperm(len(actions), generator=torch.Generator().manual_seed(0))[:FITTED_ROWS]
    inputs, change = standardised(sample)
    # An outlier would bend the fit for every other row.
    inputs, change = inputs.clamp(-CLIP, CLIP), change.clamp(-CLIP, CLIP)
    weights = torch.linalg.lstsq(inputs, change, rcond=1e-5, driver="gelsd").solution
    typical_error = np.quantile((inputs @ weights - change).abs(), QUANTILE, axis=0)
    limit = torch.as_tensor(FACTOR * typical_error).clamp(min=MIN_ERROR)
    # Ignore columns that rarely change: a switch or a set point only ever jumps.
    is_moving = (change != 0).float().mean(0) > 1 - QUANTILE
    counts = []
    for start in range(0, len(actions), BLOCK_ROWS):
        inputs, change = standardised(slice(start, start + BLOCK_ROWS))
        counts.append(((inputs @ weights - change).abs() > limit)[:, is_moving].sum(-1))
    return torch.cat(counts), int(is_moving.sum())


def describe_jumps(dataset: OfflineDataset) -> list[str]:
    """Return notes for the user on the dataset's breaks and jumps."""
    notes, rows = [], dataset.source_rows
    if len(breaks := find_breaks(dataset)):
        notes.append(f"The next row is not the stored successor after {format_rows(rows[breaks])}.")
    if len(jumps := find_jumps(dataset)):
        notes.append(
            f"Observations jump suspiciously after {format_rows(rows[jumps])}. If the plant was "
            "reset or steps are missing there, mark that in the episode or the step column."
        )
    return notes
