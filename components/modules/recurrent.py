"""The networks of NEUBAY (Ni et al., arXiv 2512.04341): each is a `HistoryEncoder` and a head.

Called on a TensorDict, they read it as a tape of whole episodes laid end to end.
"""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn
from torch.nn.functional import one_hot
from torchrl.modules import TanhNormal

from offbeat.components.modules.actor import LOG_STD_RANGE
from offbeat.components.modules.encoder import HistoryEncoder, blocks
from offbeat.components.modules.stacked_mlp import StackedMLP


def _init_small(weight: Tensor, bias: Tensor, fan_in: int) -> None:
    bound = (0.01 / fan_in) ** 0.5
    nn.init.uniform_(weight, -bound, bound)
    nn.init.zeros_(bias)


def _gaussian(head_outputs: Tensor) -> tuple[Tensor, Tensor]:
    mean, log_std = head_outputs.chunk(2, dim=-1)
    return mean, log_std.clamp(*LOG_STD_RANGE).exp()


class _EncoderAndHead(TensorDictModuleBase):
    encoder: HistoryEncoder
    head: nn.Module

    def parameter_groups(self, head_lr: float, encoder_lr: float) -> list[dict[str, Any]]:
        """Return optimiser groups. The encoder needs a much smaller learning rate than the head."""
        groups = ((self.head, head_lr), (self.encoder, encoder_lr))
        return [{"params": list(module.parameters()), "lr": lr} for module, lr in groups]


class RecurrentActor(_EncoderAndHead):
    """A tanh-Gaussian actor with actions in [−1, 1]. `RecurrentPolicy` runs it step by step.

    Example:
        >>> from tensordict import TensorDict
        >>> from offbeat.components import LSTMMemory
        >>> actor = RecurrentActor(HistoryEncoder(11, 3, LSTMMemory(32)))
        >>> tape = TensorDict(
        ...     observation=torch.zeros(8, 11), previous_action=torch.zeros(8, 3),
        ...     previous_reward=torch.zeros(8, 1), is_init=torch.arange(8)[:, None] % 4 == 0,
        ... )
        >>> actor(tape)["loc"].shape
        torch.Size([8, 3])
    """

    def __init__(self, encoder: HistoryEncoder, hidden: Sequence[int] = (256, 256)) -> None:
        super().__init__()
        self.encoder, self.hidden = encoder, list(hidden)
        sizes = [encoder.size, *hidden]
        self.head = blocks(sizes).append(nn.Linear(sizes[-1], 2 * encoder.action_size))
        self.in_keys, self.out_keys = encoder.tape_keys, ["loc", "scale"]

    def forward(self, tape: TensorDictBase) -> TensorDictBase:
        return tape.update(dict(zip(self.out_keys, self.gaussian(self.encoder(tape)), strict=True)))

    def gaussian(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and standard deviation before the tanh."""
        return _gaussian(self.head(features))

    def sample(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return a reparameterised action [..., A] and its log-probability [...]."""
        return self.draw(self.head(features))

    def draw(self, head_outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Sample as `sample` does, from head outputs that are already computed."""
        # log_prob(rsample()) would invert tanh, which goes wrong once it saturates.
        action, log_prob = TanhNormal(*_gaussian(head_outputs)).rsample_and_log_prob()
        return action, log_prob

    def act(self, features: Tensor, deterministic: bool) -> Tensor:
        mean, std = self.gaussian(features)
        return (mean if deterministic else mean + std * torch.randn_like(std)).tanh()


class RecurrentCritic(_EncoderAndHead):
    """A critic with one encoder and `count` heads on (features, action). Q is [T, count, 1].

    Example:
        >>> from tensordict import TensorDict
        >>> critic = RecurrentCritic(HistoryEncoder(11, 3, memory=None), count=10)
        >>> batch = TensorDict(observation=torch.zeros(8, 11), action=torch.zeros(8, 3))
        >>> critic(batch)["state_action_value"].shape
        torch.Size([8, 10, 1])
    """

    def __init__(
        self,
        encoder: HistoryEncoder,
        count: int = 10,
        hidden: Sequence[int] = (256, 256),
        hidden_dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.count = encoder, count
        sizes = [encoder.size + encoder.action_size, *hidden, 1]
        self.head = heads = StackedMLP(
            count, sizes, hidden_dtype=hidden_dtype, exact_input=encoder.memory is None
        )
        _init_small(heads.weights[-1], heads.biases[-1], fan_in=sizes[-2])
        self.in_keys, self.out_keys = [*encoder.tape_keys, "action"], ["state_action_value"]

    def forward(self, tape: TensorDictBase) -> TensorDictBase:
        values = self.values(self.encoder(tape), tape["action"])
        return tape.set(self.out_keys[0], values.T[..., None])

    def values(self, features: Tensor, action: Tensor, members: Tensor | None = None) -> Tensor:
        """Return Q [heads, T] of all heads, or only of the heads in `members`."""
        values: Tensor = self.head(features, members, action)
        return values[..., 0]


class RecurrentQNetwork(_EncoderAndHead):
    """A dueling network for one-hot actions: `action_value` = V + advantage − mean advantage.

    V starts near `initial_value`. Small differences between actions are learned far more exactly
    if the weights need not also build up a large common value.

    Example:
        >>> from tensordict import TensorDict
        >>> network = RecurrentQNetwork(HistoryEncoder(1, 2, memory=None))
        >>> network(TensorDict(observation=torch.zeros(8, 1)))["action_value"].shape
        torch.Size([8, 2])
    """

    def __init__(
        self, encoder: HistoryEncoder, hidden: Sequence[int] = (256, 256), initial_value: float = 0
    ) -> None:
        super().__init__()
        self.encoder, self.hidden = encoder, list(hidden)
        sizes = [encoder.size, *hidden]
        last = nn.Linear(sizes[-1], 1 + encoder.action_size)
        _init_small(last.weight, last.bias, fan_in=sizes[-1])
        nn.init.constant_(last.bias[:1], initial_value)
        self.head = blocks(sizes).append(last)
        self.in_keys, self.out_keys = encoder.tape_keys, ["action_value"]

    def forward(self, tape: TensorDictBase) -> TensorDictBase:
        return tape.set(self.out_keys[0], self.values(self.encoder(tape)))

    def values(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.head(features)
        value, advantage = outputs[..., :1], outputs[..., 1:]
        return value + advantage - advantage.mean(-1, keepdim=True)

    def act(self, features: Tensor, deterministic: bool) -> Tensor:
        """Return the greedy one-hot action, always. TorchRL's `EGreedyModule` adds exploration."""
        values = self.values(features)
        return one_hot(values.argmax(-1), values.shape[-1]).to(values.dtype)
