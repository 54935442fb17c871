"""A behaviour-cloning penalty whose weight decays to a floor. It is not in SWDG's paper."""

import torch
from torch import Tensor, nn


class FadingAnchor(nn.Module):
    """The penalty w·‖π(s) − a‖², where w = floor + (start − floor)·2^(−updates / half_life).

    w is in units of Q, so the rewards should be scaled. `step()` counts one update.

    Example:
        >>> anchor = FadingAnchor(start=9.0, floor=1.0, half_life=1)
        >>> anchor.step()
        >>> anchor(torch.ones(8, 2), torch.zeros(8, 2))
        tensor(10.)
    """

    updates: Tensor

    def __init__(self, start: float, floor: float, half_life: float) -> None:
        super().__init__()
        self.start, self.floor, self.half_life = start, floor, half_life
        self.register_buffer("updates", torch.zeros((), dtype=torch.int64))

    def forward(self, action: Tensor, logged: Tensor) -> Tensor:
        weight = self.floor + (self.start - self.floor) * (-self.updates / self.half_life).exp2()
        return weight * (action - logged).square().sum(-1).mean()

    def step(self) -> None:
        self.updates += 1
