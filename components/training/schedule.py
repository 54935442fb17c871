"""A learning-rate schedule that a CUDA graph can hold."""

import math
from collections.abc import Mapping
from typing import Any

import torch


class CosineDecay:
    """Takes an optimiser's rates to 0 over `updates` steps. They and its count are tensors.

    Example:
        >>> optimizer = torch.optim.Adam([torch.zeros(1, requires_grad=True)], lr=1.0, fused=True)
        >>> CosineDecay(optimizer, updates=2).step()
        >>> optimizer.param_groups[0]["lr"]
        tensor(0.5000)
    """

    def __init__(self, optimizer: torch.optim.Optimizer, updates: int) -> None:
        self.optimizer, self.updates = optimizer, updates
        groups = optimizer.param_groups
        device = next(own.device for group in groups for own in group["params"])
        self._first = torch.tensor([group["lr"] for group in groups], device=device)
        self._rates = [rate.clone() for rate in self._first]
        self._count = torch.zeros((), dtype=torch.float64, device=device)
        self._apply()

    def step(self) -> None:
        self._count += 1
        self._apply()

    def _apply(self) -> None:
        rates = (
            self._first
            * (1 + (self._count.clamp(max=self.updates) * (math.pi / self.updates)).cos())
            / 2
        )
        for group, held, rate in zip(self.optimizer.param_groups, self._rates, rates, strict=True):
            group["lr"] = held.copy_(rate)

    def state_dict(self) -> dict[str, int]:
        return {"last_epoch": int(self._count)}  # as in PyTorch's schedules

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._count.fill_(state["last_epoch"])
        self._apply()
