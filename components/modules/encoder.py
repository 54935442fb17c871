"""Encode an episode's history as one feature vector.

The architecture is that of NEUBAY (Ni et al., arXiv 2512.04341). A tape is a batch of whole
episodes laid end to end, with `is_init` marking their first rows.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from offbeat.components.errors import SettingError
from offbeat.components.modules.memory import MEMORIES, Memory


def blocks(sizes: Sequence[int]) -> nn.Sequential:
    """Build one Linear → LayerNorm → leaky ReLU block for each consecutive pair of sizes."""
    layers = nn.Sequential()
    for inputs, outputs in pairwise(sizes):
        layers.extend([nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.LeakyReLU()])
    return layers


class HistoryEncoder(nn.Module):
    """An encoder of (observation, previous action, previous reward): one block, then the memory.

    With `memory=None` it has no weights, and the features are the observation.

    Args:
        sees_reward: false leaves the reward out, for a deployment that cannot observe it.

    Example:
        >>> from offbeat.components import LSTMMemory
        >>> encoder = HistoryEncoder(11, 3, LSTMMemory(64), sees_reward=False)
        >>> encoder.input_keys, encoder.size
        (['observation', 'previous_action'], 64)
    """

    def __init__(
        self,
        observation_size: int,
        action_size: int,
        memory: Memory | None,
        *,
        sees_reward: bool = True,
    ) -> None:
        super().__init__()
        self.observation_size, self.action_size = observation_size, action_size
        self.memory, self.sees_reward = memory, sees_reward
        self.input_keys, self.size, self.state_size = ["observation"], observation_size, 0
        if memory is not None:
            self.input_keys.append("previous_action")
            if sees_reward:
                self.input_keys.append("previous_reward")
            self.size, self.state_size = memory.width, memory.state_size
            self.block = blocks([observation_size + action_size + sees_reward, memory.width])

    @property
    def tape_keys(self) -> list[str]:
        """The keys that `forward` reads from a tape."""
        return self.input_keys if self.memory is None else [*self.input_keys, "is_init"]

    def forward(self, tape: TensorDictBase) -> Tensor:
        """Return the features [T, size] at each row of a tape."""
        inputs: Tensor = torch.cat([tape[key] for key in self.input_keys], dim=-1)
        if self.memory is None:
            return inputs
        return self.memory(self.block(inputs), tape["is_init"][:, 0])

    def successors(self, tape: TensorDictBase, features: Tensor | None = None) -> Tensor:
        """Return the next step's features at each `valid` row, reusing `features` if given."""
        if self.memory is None:
            if "observation" not in tape["next"].keys():  # noqa: SIM118
                raise SettingError("With no memory, sample from a TapeBuffer with tapes=False.")
            return tape["next", "observation"]
        return (self(tape) if features is None else features).roll(-1, dims=0)

    def step(self, inputs: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features and next state, given one step's values [B, ...] of `input_keys`."""
        joined = torch.cat(list(inputs), dim=-1)
        return (
            (joined, state) if self.memory is None else self.memory.step(self.block(joined), state)
        )

    def describe(self) -> dict[str, Any]:
        """Return the architecture as plain values, for `from_description`."""
        names = {kind: name for name, kind in MEMORIES.items()}
        if self.memory is not None and type(self.memory) not in names:
            raise SettingError("Only an LSTMMemory or an LRUMemory can be saved in a policy file.")
        return {
            "sizes": [self.observation_size, self.action_size],
            "memory": self.memory and [names[type(self.memory)], self.memory.arguments],
            "sees_reward": self.sees_reward,
        }

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Self:
        memory = description["memory"] and MEMORIES[description["memory"][0]](
            **description["memory"][1]
        )
        observation_size, action_size = description["sizes"]
        return cls(observation_size, action_size, memory, sees_reward=description["sees_reward"])
