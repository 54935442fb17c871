"""A learning-rate schedule that a CUDA graph can capture."""

import math
from collections.abc import Mapping
from typing import Any

import torch


class CosineDecay:
    """A cosine decay of an optimiser's learning rates to 0, over `updates` steps.

    The learning rates and the step count are tensors, as a CUDA graph needs.

    Example:
        >>> optimizer = torch.optim.Adam([torch.zeros(1, requires_grad=True)], lr=1.0, fused=True)
        >>> CosineDecay(optimizer, updates=2).step()
        >>> optimizer.param_groups[0]["lr"]
        tensor(0.5000)
    """

    def __init__(self, optimizer: torch.optim.Optimizer, updates: int) -> None:
        self.optimizer, self.updates = optimizer, updates
        groups = optimizer.param_groups
        device = next(param.device for group in groups for param in group["params"])
        self._initial_lrs = torch.tensor([group["lr"] for group in groups], device=device)
        self._lr_tensors = [lr.clone() for lr in self._initial_lrs]
        self._count = torch.zeros((), dtype=torch.float64, device=device)
        self._apply()

    def step(self) -> None:
        self._count += 1
        self._apply()

    def _apply(self) -> None:
        angle = self._count.clamp(max=self.updates) * (math.pi / self.updates)
        lrs = self._initial_lrs * (1 + angle.cos()) / 2
        for group, lr_tensor, lr in zip(
            self.optimizer.param_groups, self._lr_tensors, lrs, strict=True
        ):
            group["lr"] = lr_tensor.copy_(lr)

    def state_dict(self) -> dict[str, int]:
        return {"last_epoch": int(self._count)}  # as in PyTorch's schedules

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._count.fill_(state["last_epoch"])
        self._apply()
