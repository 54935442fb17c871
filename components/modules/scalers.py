"""Between the user's units and the networks'."""

import torch
from numpy.typing import ArrayLike
from tensordict import TensorDictBase
from torch import Tensor, nn


def mean_and_scale(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Of each column. A constant one gets scale 1."""
    std, mean = torch.std_mean(rows, dim=0, correction=0)
    return mean, torch.where(std > 0, std, 1)


class Scalers(nn.Module):
    """Maps actions in [low, high] to [−1, 1], and observations and rewards to (x − mean) / scale.

    Observations stay raw until `standardize` is called, and rewards until `scale_rewards` is.

    Args:
        whole: which of the actions are rounded to whole numbers on their way to the user.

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
    reward_mean: Tensor
    reward_scale: Tensor

    def __init__(
        self,
        observation_size: int,
        action_low: ArrayLike,
        action_high: ArrayLike,
        whole: ArrayLike = False,
    ) -> None:
        super().__init__()
        self.register_buffer("observation_mean", torch.zeros(observation_size))
        self.register_buffer("observation_scale", torch.ones(observation_size))
        self.register_buffer("action_low", torch.tensor(action_low, dtype=torch.float32))
        self.register_buffer("action_high", torch.tensor(action_high, dtype=torch.float32))
        self.register_buffer(
            "action_is_whole", torch.tensor(whole).expand_as(self.action_low).clone()
        )
        self.register_buffer("reward_mean", torch.zeros(1))
        self.register_buffer("reward_scale", torch.ones(1))

    def standardize(self, observations: Tensor) -> None:
        """Take the mean and the scale from observations [N, S]."""
        mean, scale = mean_and_scale(observations)
        self.observation_mean.copy_(mean)
        self.observation_scale.copy_(scale)

    def scale_rewards(self, rewards: Tensor, *, center: bool) -> None:
        """Give rewards [N, 1] a mean square of 1, after subtracting their mean if `center`.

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
        middle, half = self._action_range()
        return (user_action - middle) / torch.where(half > 0, half, 1)

    def user_action(self, action: Tensor) -> Tensor:
        middle, half = self._action_range()
        action = middle + half * action
        action = torch.where(self.action_is_whole, action.round(), action)
        return action.clamp(self.action_low, self.action_high)

    def forward(self, transitions: TensorDictBase) -> TensorDictBase:
        """A copy of the transitions in the networks' units."""
        scaled = transitions.copy()
        for key in ("observation", ("next", "observation")):
            scaled[key] = self.observation(scaled[key])
        for key in (("next", "reward"), ("next", "previous_reward")):
            if key in scaled.keys(include_nested=True):
                scaled[key] = self.reward(scaled[key])
        return scaled.set("action", self.action(scaled["action"]))

    def _action_range(self) -> tuple[Tensor, Tensor]:
        return (self.action_high + self.action_low) / 2, (self.action_high - self.action_low) / 2
