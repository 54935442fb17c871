"""TorchRL samplers for a ring of whole episodes, where an episode of T steps has T + 1 rows."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torchrl.data.replay_buffers import Sampler, Storage


class TapeSampler(Sampler):
    """Lays uniformly drawn episodes end to end, each from its first row, and cuts the last.

    An episode is forgotten as soon as one of its rows is overwritten. TorchRL's `SliceSampler`
    would go on drawing what is left of it.

    Example:
        >>> sampler = TapeSampler(capacity=100)
        >>> sampler.add_episodes(torch.tensor([3]))
        >>> sampler.sample(None, batch_size=8)[0]
        tensor([0, 1, 2, 0, 1, 2, 0, 1])
    """

    def __init__(self, capacity: int, seed: int = 0) -> None:
        self.capacity, self.generator = capacity, torch.Generator().manual_seed(seed)
        self._empty()

    def _empty(self) -> None:
        self._keep(torch.zeros(1, dtype=torch.int64))

    def _keep(self, bounds: Tensor) -> None:
        """Episode e has rows bounds[e] to bounds[e + 1], counted from the first ever written."""
        self.bounds = bounds
        self._steps_before = bounds - bounds[0] - torch.arange(len(bounds))

    def add_episodes(self, rows: Tensor) -> None:
        """Note that episodes with these numbers of rows have been written."""
        bounds = torch.cat([self.bounds, self.bounds[-1] + rows.cumsum(0)])
        self._keep(bounds[bounds >= bounds[-1] - self.capacity])

    def sample(self, storage: Storage, batch_size: int) -> tuple[Tensor, dict[str, Any]]:
        enough = (batch_size + 1) // 2  # an episode has at least two rows
        episodes = torch.randint(len(self.bounds) - 1, (enough,), generator=self.generator)
        last = self.bounds[episodes + 1]
        tape_ends = (last - self.bounds[episodes]).cumsum(0)
        place = torch.arange(batch_size)
        drawn = torch.searchsorted(tape_ends, place, right=True)
        return (last[drawn] - (tape_ends[drawn] - place)) % self.capacity, {}

    def state_dict(self) -> dict[str, Any]:
        return {"bounds": self.bounds, "generator": self.generator.get_state()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._keep(state_dict["bounds"])
        self.generator.set_state(state_dict["generator"])

    def dumps(self, path: Path) -> None:
        path.mkdir(exist_ok=True)
        safetensors.torch.save_file(self.state_dict(), path / "sampler.safetensors")

    def loads(self, path: Path) -> None:
        self.load_state_dict(safetensors.torch.load_file(path / "sampler.safetensors"))


class TransitionSampler(TapeSampler):
    """Draws steps uniformly, each as its row and the next: indices of shape [B, 2]."""

    def sample(self, storage: Storage, batch_size: int) -> tuple[Tensor, dict[str, Any]]:
        step = torch.randint(int(self._steps_before[-1]), (batch_size,), generator=self.generator)
        episode = torch.searchsorted(self._steps_before, step, right=True) - 1
        row = self.bounds[0] + step + episode  # each earlier episode has one closing row
        return torch.stack([row, row + 1], dim=1) % self.capacity, {}
