"""TorchRL samplers for a ring buffer of whole episodes. An episode of T steps has T + 1 rows."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torchrl.data.replay_buffers import Sampler, Storage


class TapeSampler(Sampler):
    """Samples a tape: uniformly drawn episodes laid end to end, with the last cut to fit.

    Each episode starts at its first row, and is dropped as soon as one of its rows is overwritten.
    TorchRL's `SliceSampler` would keep drawing what is left of it.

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
        self._set_bounds(torch.zeros(1, dtype=torch.int64))

    def _set_bounds(self, bounds: Tensor) -> None:
        """Store the bounds: episode e is rows bounds[e]:bounds[e + 1] of all rows ever written."""
        self.bounds = bounds
        self._steps_before = bounds - bounds[0] - torch.arange(len(bounds))

    def add_episodes(self, rows: Tensor) -> None:
        """Register newly written episodes, given the number of rows in each."""
        bounds = torch.cat([self.bounds, self.bounds[-1] + rows.cumsum(0)])
        self._set_bounds(bounds[bounds >= bounds[-1] - self.capacity])

    def sample(self, storage: Storage, batch_size: int) -> tuple[Tensor, dict[str, Any]]:
        max_episodes = (batch_size + 1) // 2  # an episode has at least two rows
        episodes = torch.randint(len(self.bounds) - 1, (max_episodes,), generator=self.generator)
        episode_ends = self.bounds[episodes + 1]
        tape_ends = (episode_ends - self.bounds[episodes]).cumsum(0)
        position = torch.arange(batch_size)
        slot = torch.searchsorted(tape_ends, position, right=True)
        return (episode_ends[slot] - (tape_ends[slot] - position)) % self.capacity, {}

    def state_dict(self) -> dict[str, Any]:
        return {"bounds": self.bounds, "generator": self.generator.get_state()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._set_bounds(state_dict["bounds"])
        self.generator.set_state(state_dict["generator"])

    def dumps(self, path: Path) -> None:
        path.mkdir(exist_ok=True)
        safetensors.torch.save_file(self.state_dict(), path / "sampler.safetensors")

    def loads(self, path: Path) -> None:
        self.load_state_dict(safetensors.torch.load_file(path / "sampler.safetensors"))


class TransitionSampler(TapeSampler):
    """Samples transitions uniformly, as indices [B, 2] of a row and the next row."""

    def sample(self, storage: Storage, batch_size: int) -> tuple[Tensor, dict[str, Any]]:
        step = torch.randint(int(self._steps_before[-1]), (batch_size,), generator=self.generator)
        episode = torch.searchsorted(self._steps_before, step, right=True) - 1
        row = self.bounds[0] + step + episode  # each earlier episode has one closing row
        return torch.stack([row, row + 1], dim=1) % self.capacity, {}
