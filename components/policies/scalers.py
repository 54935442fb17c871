"""Scaling of observations, actions and rewards between the user's units and the networks'."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from tensordict import TensorDictBase
from torch import Tensor, nn

from offbeat.components.outliers import ROUNDING, sample, usual_range

EVENT_ROWS = 10  # a mostly constant column has a signal if this many rows differ,
EVENT_SIZE = 1e-4  # and by this share of the constant


def mean_and_scale(rows: Tensor, *, keep_outliers: bool = True) -> tuple[Tensor, Tensor]:
    """Return each column's mean and standard deviation, or a safer scale if it is nearly constant.

    In a column that is constant in 98% of the rows, dividing by the deviation would magnify the
    other rows without bound. Its scale is instead their largest distance from the mean, and at
    least 1 if they are so few or so close that they may be noise.
    """
    scale, mean = torch.std_mean(rows, dim=0, correction=0)
    values = rows.detach().cpu().numpy()
    bulk_low, bulk_high = np.quantile(sample(values).astype(float), [0.01, 0.99], axis=0)
    is_constant = bulk_high - bulk_low <= ROUNDING * np.abs(bulk_high)
    low, high = np.full((2, values.shape[1]), [[-np.inf], [np.inf]])
    has_outliers = np.zeros_like(is_constant)
    if not keep_outliers:
        low, high = usual_range(values)
        has_outliers = (values.min(0) < low) | (values.max(0) > high)
    for column in np.flatnonzero(is_constant | has_outliers):
        cells = values[:, column].astype(float)
        cells = cells[(cells >= low[column]) & (cells <= high[column])]
        mean[column] = cells.mean()
        scale[column] = _scale_of_events(cells) if is_constant[column] else cells.std() or 1.0
    return mean, scale


def _scale_of_events(cells: np.ndarray) -> float:
    constant, max_distance = np.median(cells), float(np.abs(cells - cells.mean()).max())
    events = (np.abs(cells - constant) > EVENT_SIZE * abs(constant)).sum()
    return max_distance if events >= EVENT_ROWS else max(max_distance, 1.0)


class Scalers(nn.Module):
    """Maps actions in [low, high] to [−1, 1], and observations and rewards to (x − mean) / scale.

    Observations stay raw until `standardize` is called, and rewards until `scale_rewards` is.

    Args:
        whole: which action dimensions `user_action` rounds to integers.
        levels: for each action, the only values that it may take; or None for any in its range.

    Example:
        >>> scalers = Scalers(observation_size=3, action_low=[0.0], action_high=[10.0])
        >>> scalers.user_action(torch.tensor([0.5]))
        tensor([7.5000])
    """

    observation_mean: Tensor
    observation_scale: Tensor
    action_low: Tensor
    action_high: Tensor
    action_is_whole: Tensor
    action_has_levels: Tensor
    action_levels: Tensor  # [A, L]; an action with fewer levels repeats its last
    reward_mean: Tensor
    reward_scale: Tensor

    def __init__(
        self,
        observation_size: int,
        action_low: ArrayLike,
        action_high: ArrayLike,
        whole: ArrayLike = False,
        levels: Sequence[Sequence[float] | None] | None = None,
    ) -> None:
        super().__init__()
        self.register_buffer("observation_mean", torch.zeros(observation_size))
        self.register_buffer("observation_scale", torch.ones(observation_size))
        self.register_buffer("action_low", torch.tensor(action_low, dtype=torch.float32))
        self.register_buffer("action_high", torch.tensor(action_high, dtype=torch.float32))
        self.register_buffer(
            "action_is_whole", torch.tensor(whole).expand_as(self.action_low).clone()
        )
        level_rows = [list(row or ()) for row in levels or [None] * len(self.action_low)]
        width = max(map(len, level_rows))
        padded = [row + (row[-1:] or [0.0]) * (width - len(row)) for row in level_rows]
        self.register_buffer("action_has_levels", torch.tensor([bool(row) for row in level_rows]))
        self.register_buffer("action_levels", torch.tensor(padded, dtype=torch.float32))
        self.register_buffer("reward_mean", torch.zeros(1))
        self.register_buffer("reward_scale", torch.ones(1))

    def standardize(self, observations: Tensor, *, keep_outliers: bool = False) -> None:
        """Fit the observation mean and scale to observations [N, S].

        Outliers are left out, unless `keep_outliers` says that they are real.
        """
        mean, scale = mean_and_scale(observations, keep_outliers=keep_outliers)
        self.observation_mean.copy_(mean)
        self.observation_scale.copy_(scale)

    def scale_rewards(self, rewards: Tensor, *, center: bool) -> None:
        """Fit the scale that gives rewards [N, 1] a mean square of 1, centred first if `center`.

        Where episodes can terminate, subtracting anything changes which policy is the best.
        """
        mean = rewards.double().mean() if center else 0.0
        scale = (rewards.double() - mean).square().mean().sqrt()
        self.reward_mean.fill_(mean)
        self.reward_scale.fill_(scale if rewards.ne(mean).any() else 1.0)

    def observation(self, observation: Tensor) -> Tensor:
        return (observation - self.observation_mean) / self.observation_scale

    def reward(self, reward: Tensor) -> Tensor:
        return (reward - self.reward_mean) / self.reward_scale

    def action(self, user_action: Tensor) -> Tensor:
        """Map an action from the user's units to [−1, 1]."""
        middle, half = self._action_range()
        return (user_action - middle) / torch.where(half > 0, half, 1)

    def user_action(self, action: Tensor) -> Tensor:
        """Map an action from [−1, 1] to the nearest allowed value in the user's units."""
        middle, half = self._action_range()
        action = middle + half * action
        if self.action_levels.numel():
            action = torch.where(self.action_has_levels, self._nearest_level(action), action)
        action = torch.where(self.action_is_whole, action.round(), action)
        return action.clamp(self.action_low, self.action_high)

    def forward(self, transitions: TensorDictBase) -> TensorDictBase:
        """Return a copy of the transitions in the networks' units."""
        scaled = transitions.copy()
        for key in ("observation", ("next", "observation")):
            scaled[key] = self.observation(scaled[key])
        for key in (("next", "reward"), ("next", "previous_reward")):
            if key in scaled.keys(include_nested=True):
                scaled[key] = self.reward(scaled[key])
        return scaled.set("action", self.action(scaled["action"]))

    def _nearest_level(self, action: Tensor) -> Tensor:
        """Round to the nearest level. NaN stays NaN, so that a broken network is still detected."""
        nearest = (action[..., None] - self.action_levels).abs().argmin(-1, keepdim=True)
        level = self.action_levels.expand(*action.shape, -1).gather(-1, nearest)[..., 0]
        return torch.where(action.isnan(), action, level)

    def _action_range(self) -> tuple[Tensor, Tensor]:
        low, high = self.action_low, self.action_high
        return (high + low) / 2, (high - low) / 2
