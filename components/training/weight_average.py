"""A slow copy of a network, which is steadier to act with than the last update's."""

import copy
from typing import Any, Generic, TypeVar

import torch
from torch import nn

Network = TypeVar("Network", bound=nn.Module)
WARM_UP = 10  # early on, the average covers about the last tenth of the updates


class Averaged(Generic[Network]):
    """Each `step()` moves the parameters of `network`, a copy, towards those of `source`.

    The rate is the greater of `rate` and 10 / (10 + steps so far). It is a tensor, as a CUDA graph
    needs.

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
        rate = (WARM_UP / (WARM_UP + self._count)).clamp(min=self.rate)
        for own, source in self._pairs:
            own.lerp_(source, rate)
        self._count += 1

    def state_dict(self) -> dict[str, Any]:
        return {"network": self.network.state_dict(), "count": int(self._count)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self._count.fill_(state["count"])
