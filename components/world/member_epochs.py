"""Batches in which every ensemble member sees all the data, each in a different order."""

import math

import torch
from tensordict import TensorDictBase


class MemberEpochs:
    """A sampler of batches [members, batch_size]. An epoch's last batch wraps round to its start.

    Member m reads one shared shuffle at positions (aₘ·i + bₘ) mod rows, with aₘ coprime to the
    number of rows. Each member's order is thus a uniform permutation that need not be stored.
    """

    def __init__(
        self, transitions: TensorDictBase, members: int, batch_size: int = 256, seed: int = 0
    ) -> None:
        self.transitions, self.members, self.seed = transitions, members, seed
        self.batch_size = min(batch_size, len(transitions))
        self.per_epoch = math.ceil(len(transitions) / self.batch_size)
        self._drawn, self._epoch = 0, -1

    def sample(self) -> TensorDictBase:
        epoch, batch = divmod(self._drawn, self.per_epoch)
        if epoch != self._epoch:
            self._shuffle(epoch)
        self._drawn += 1
        index = torch.arange(self.batch_size, device=self._order.device) + batch * self.batch_size
        positions = (self._strides * index + self._offsets) % len(self._order)
        return self.transitions[self._order[positions]]

    def _shuffle(self, epoch: int) -> None:
        rows, generator = len(self.transitions), torch.Generator().manual_seed(self.seed + epoch)
        order = torch.randperm(rows, generator=generator)
        strides, offsets = torch.randint(rows, (2, self.members, 1), generator=generator)
        while (shares_a_factor := strides.gcd(torch.tensor(rows)) != 1).any():
            strides += shares_a_factor
        device = self.transitions["action"].device
        self._order, self._strides, self._offsets = (
            x.to(device) for x in (order, strides, offsets)
        )
        self._epoch = epoch

    def state_dict(self) -> dict[str, int]:
        return {"drawn": self._drawn}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._drawn = state["drawn"]
