"""A moving average of a network's weights, which acts more steadily than the latest weights."""

import copy
from typing import Any, Generic, TypeVar

import torch
from torch import nn

Network = TypeVar("Network", bound=nn.Module)
WARM_UP = 10  # early on, the average covers about the last tenth of the updates


class Averaged(Generic[Network]):
    """An exponential moving average of the parameters of `source`, held in the copy `network`.

    Each `step()` moves the copy towards `source` by the fraction max(`rate`, 10 / (10 + steps so
    far)). That fraction is a tensor, as a CUDA graph needs.

    Example:
        >>> averaged = Averaged(nn.Linear(3, 1), rate=0.001)
        >>> averaged.step()  # among a stepper's `after`
        >>> averaged.network(torch.zeros(3)).shape
        torch.Size([1])
    """

    def __init__(self, source: Network, rate: float) -> None:
        self.network, self.rate = copy.deepcopy(source), rate
        self._pairs = list(zip(self.network.parameters(), source.parameters(), strict=True))
        self._count = torch.zeros((), dtype=torch.int64, device=self._pairs[0][0].device)

    @torch.no_grad()
    def step(self) -> None:
        fraction = (WARM_UP / (WARM_UP + self._count)).clamp(min=self.rate)
        for average, source in self._pairs:
            average.lerp_(source, fraction)
        self._count += 1

    def state_dict(self) -> dict[str, Any]:
        return {"network": self.network.state_dict(), "count": int(self._count)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self._count.fill_(state["count"])
