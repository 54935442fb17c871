"""Means of the training metrics between two logs."""

from collections.abc import Mapping
from typing import Any

import torch


class MetricMeans:
    """Running means of metrics. The sums stay on their device, so `add` never synchronises."""

    def __init__(self) -> None:
        self._sums: dict[str, Any] = {}
        self._counts: dict[str, int] = {}

    def add(self, metrics: Mapping[str, torch.Tensor | float]) -> None:
        for name, value in metrics.items():
            total = self._sums.get(name, 0.0)
            if isinstance(value, torch.Tensor) and isinstance(total, torch.Tensor):
                total.add_(value.detach())
            else:
                increment = value.detach().double() if isinstance(value, torch.Tensor) else value
                self._sums[name] = total + increment
            self._counts[name] = self._counts.get(name, 0) + 1

    def means(self) -> dict[str, float]:
        return {name: float(total) / self._counts[name] for name, total in self._sums.items()}

    def reset(self) -> None:
        self._sums, self._counts = {}, {}

    def state_dict(self) -> dict[str, Any]:
        sums = {name: float(total) for name, total in self._sums.items()}
        return {"sums": sums, "counts": self._counts}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sums, self._counts = state["sums"], state["counts"]
