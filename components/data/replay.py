"""Any TorchRL replay buffer as a source of batches that a checkpoint can hold."""

import copy
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.data import PrioritizedSampler, ReplayBuffer, TensorDictReplayBuffer

from offbeat.components.devices import restore_generator
from offbeat.components.errors import SettingError

TREES = ("_sum_tree", "_min_tree")  # a prioritised sampler's, which are not tensors


class ReplayBatches:
    """Samples a buffer, and hands each batch's `td_error` back to a prioritised sampler.

    The state holds the buffer's sampler, transforms and random stream. It holds the stored rows
    too only if some were written after this object was made, so a fixed dataset is never copied.
    """

    def __init__(
        self,
        buffer: ReplayBuffer,
        batch_size: int | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.buffer, self.batch_size, self.device = buffer, buffer.batch_size or batch_size, device
        if self.batch_size is None:
            raise SettingError("The replay buffer needs a batch_size.")
        if buffer._prefetch:
            raise SettingError("A buffer that samples ahead cannot resume exactly. Drop prefetch.")
        self._first_writes = self._writes
        self._batch: TensorDictBase | None = None
        self._rewards: torch.Tensor | None = None  # the least and the greatest that were sampled

    def sample(self) -> TensorDictBase:
        self._batch = batch = self.buffer.sample(self.batch_size).to(self.device)
        if (reward := batch.get(("next", "reward"), None)) is not None:
            seen = reward.detach().flatten()
            seen = seen if self._rewards is None else torch.cat([seen, self._rewards.to(seen)])
            self._rewards = torch.stack(seen.aminmax())
        return batch

    def after_update(self) -> None:
        if isinstance(self.buffer, TensorDictReplayBuffer) and self._batch is not None:
            self.buffer.update_tensordict_priority(self._batch)

    @property
    def metrics(self) -> dict[str, float]:
        """The extremes of the rewards after the buffer's transforms, which bound Q."""
        if self._rewards is None:
            return {}
        return dict(
            zip(("batches/reward_min", "batches/reward_max"), self._rewards.tolist(), strict=True)
        )

    def state_dict(self) -> dict[str, Any]:
        buffer, sampler = self.buffer, self.buffer.sampler.state_dict()
        if isinstance(buffer.sampler, PrioritizedSampler):
            sampler |= {name: sampler[name][torch.arange(len(buffer))] for name in TREES}
        state = {
            "sampler": sampler,
            "transform": buffer.transform.state_dict(),
            "generator": None if buffer._rng is None else buffer._rng.get_state(),
            "rewards": self._rewards,
        }
        if self._writes != self._first_writes:
            rows = buffer.storage[:]
            state |= {"rows": rows.to_dict(), "length": len(rows)}
            state["writer"] = buffer.writer.state_dict()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        buffer, sampler = self.buffer, dict(state["sampler"])
        if "rows" in state:
            rows = TensorDict(state["rows"], batch_size=[state["length"]])
            buffer.empty()
            buffer.storage.set(torch.arange(len(rows)), rows)
            buffer.writer.load_state_dict(state["writer"])
            self._first_writes = -1  # they differ from the first ones for good
        if isinstance(buffer.sampler, PrioritizedSampler):
            for name in TREES:
                tree = copy.deepcopy(getattr(buffer.sampler, name))
                tree[torch.arange(len(sampler[name]))] = sampler[name]
                sampler[name] = tree
        buffer.sampler.load_state_dict(sampler)
        buffer.transform.load_state_dict(state["transform"])
        if state["generator"] is not None:
            restore_generator(buffer._rng, state["generator"])
        self._rewards = state["rewards"]

    @property
    def _writes(self) -> int:
        return int(getattr(self.buffer.writer, "_write_count", 0))
