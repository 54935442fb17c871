"""Uniform batches from one packed tensor on the training device."""

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from offbeat.components.devices import restore_generator


class Batches:
    """Draws batches with replacement, from a random stream of its own.

    It does what a replay buffer's `sample()` does in one gather, and has a `state_dict`.

    Args:
        transitions: such as `dataset[:]`. Its float and boolean entries are copied as float32,
            and its others are left out.

    Example:
        >>> transitions = TensorDict(observation=torch.zeros(100, 11), batch_size=[100])
        >>> Batches(transitions, batch_size=32, seed=0).sample()["observation"].shape
        torch.Size([32, 11])
    """

    def __init__(
        self,
        transitions: TensorDictBase,
        batch_size: int = 256,
        *,
        seed: int = 0,
        device: torch.device | str = "cpu",
    ) -> None:
        entries = {
            key: value
            for key, value in transitions.items(include_nested=True, leaves_only=True)
            if value.is_floating_point() or value.dtype == torch.bool
        }
        self.batch_size = batch_size
        self._layout = [(key, value.shape[1:], value.dtype) for key, value in entries.items()]
        self._widths = [shape.numel() for _, shape, _ in self._layout]
        columns = [value.reshape(len(value), -1).float() for value in entries.values()]
        self._rows = torch.cat(columns, dim=1).to(device)
        self.generator = torch.Generator(device).manual_seed(seed)
        # Rewards that span several steps say nothing of one step's, which bound Q.
        reward = None if "steps_to_next_obs" in entries else entries.get(("next", "reward"))
        self.reward_range = None if reward is None else (reward.min().item(), reward.max().item())

    def sample(self) -> TensorDict:
        rows, size = self._rows, self.batch_size
        index = torch.randint(len(rows), (size,), generator=self.generator, device=rows.device)
        columns = rows.index_select(0, index).split(self._widths, dim=1)
        batch = {
            key: (column.bool() if dtype == torch.bool else column.contiguous()).view(size, *shape)
            for (key, shape, dtype), column in zip(self._layout, columns, strict=True)
        }
        return TensorDict(batch, [size])

    def state_dict(self) -> dict[str, Tensor]:
        return {"generator": self.generator.get_state()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        restore_generator(self.generator, state["generator"])
