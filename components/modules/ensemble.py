"""Critics whose weights are stacked along a first dimension, differentiated by autograd."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vjp, vmap
from torchrl.modules import ValueOperator

from offbeat.components.errors import SettingError
from offbeat.components.kernels.members import select_members, stacked_linear
from offbeat.components.kernels.norm_activation import norm_activation


class Ensemble(nn.Module):
    """The base class of `count` critics. A call evaluates only `members`, m distinct indices.

    A subclass gives every parameter a first dimension of `count` and implements `forward`.

    Example:
        >>> class Linear(Ensemble):
        ...     def __init__(self):
        ...         super().__init__(count=5)
        ...         self.weight = nn.Parameter(torch.ones(5, 1, 2))
        ...     def forward(self, observation, action, members):
        ...         return (self.weight[members] * action).sum(-1)
        >>> Linear().minimum(torch.ones(1, 3), torch.ones(1, 2), torch.tensor([0, 4]))
        tensor([2.])
    """

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, observation: Tensor, action: Tensor, members: Tensor) -> Tensor:
        """Return Q [m, B] for observations [B, S] and actions [B, A] or [m, B, A]."""
        raise NotImplementedError

    def with_action_gradient(
        self, observation: Tensor, action: Tensor, members: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return Q [m, B] and ∂Q/∂a [m, B, A], both differentiable in the weights."""
        member_actions = action.expand(len(members), -1, -1)
        value, vjp_fn, *_ = vjp(lambda a: self(observation, a, members), member_actions)
        return value, vjp_fn(torch.ones_like(value))[0]

    def minimum(self, observation: Tensor, action: Tensor, members: Tensor) -> Tensor:
        """Return the members' minimum Q [B], differentiable in the inputs but not the weights."""
        frozen = {name: weight.detach() for name, weight in self.named_parameters()}
        return functional_call(self, frozen, (observation, action, members)).min(0).values

    def unstack(self) -> list[ValueOperator]:
        """Return a copy of each critic as a separate module, the form that TorchRL's losses take.

        Example:
            >>> from torchrl.objectives import SACLoss
            >>> from offbeat.components import LayerNormEnsemble, TanhGaussianActor
            >>> critics = LayerNormEnsemble(5, observation_size=11, action_size=3).unstack()
            >>> loss = SACLoss(TanhGaussianActor(11, 3), critics, num_qvalue_nets=5)
        """
        return [
            ValueOperator(_SingleCritic(self, index), ["observation", "action"])
            for index in range(self.count)
        ]


class _SingleCritic(nn.Module):
    """One member of an ensemble, from observations [..., S] and actions [..., A] to Q [..., 1]."""

    def __init__(self, ensemble: Ensemble, index: int) -> None:
        super().__init__()
        stacks = [*ensemble.parameters(), *ensemble.buffers()]
        slices = {id(stack): stack[index : index + 1].detach().clone() for stack in stacks}
        slices |= {
            id(p): nn.Parameter(slices[id(p)], p.requires_grad) for p in ensemble.parameters()
        }
        self.ensemble = copy.deepcopy(ensemble, slices)  # each stack is replaced by its slice
        self.ensemble.count = 1

    def forward(self, observation: Tensor, action: Tensor) -> Tensor:
        rows = (part.reshape(-1, part.shape[-1]) for part in (observation, action))
        members = torch.zeros(1, dtype=torch.int64, device=action.device)
        return self.ensemble(*rows, members).reshape(*action.shape[:-1], 1)


class StackedEnsemble(Ensemble):
    """An ensemble of copies of any critics of one architecture, with their current weights.

    Each critic is called as `critic(observation, action)` and returns [B, 1]. TorchRL's `MLP` and
    `ValueOperator` both fit.

    Example:
        >>> from torchrl.modules import MLP
        >>> stack = StackedEnsemble([MLP(4, 1, num_cells=[32]) for _ in range(5)])
        >>> stack(torch.zeros(8, 3), torch.zeros(8, 1), torch.tensor([0, 4])).shape
        torch.Size([2, 8])
    """

    _template: nn.Module

    def __init__(self, critics: Sequence[nn.Module]) -> None:
        super().__init__(len(critics))
        if any(isinstance(part, nn.modules.batchnorm._BatchNorm) for part in critics[0].modules()):
            raise SettingError("Stacked critics cannot keep batch statistics. Use LayerNorm.")
        weights, buffers = stack_module_state(list(critics))
        self._names = {name: name.replace(".", "_") for name in weights | buffers}
        for name, stack in weights.items():
            self.register_parameter(self._names[name], nn.Parameter(stack, stack.requires_grad))
        for name, stack in buffers.items():
            self.register_buffer(self._names[name], stack)
        # Only the template's code is used, so its weights stay out of the module tree.
        self.__dict__["_template"] = copy.deepcopy(critics[0])

    def train(self, mode: bool = True) -> Self:
        self._template.train(mode)
        return super().train(mode)

    def forward(self, observation: Tensor, action: Tensor, members: Tensor) -> Tensor:
        def critic(state: dict[str, Tensor], member_action: Tensor) -> Tensor:
            return functional_call(self._template, state, (observation, member_action))

        states = {name: getattr(self, flat)[members] for name, flat in self._names.items()}
        actions = action.expand(len(members), -1, -1)
        return vmap(critic, randomness="different")(states, actions).view(actions.shape[:2])


class ReluEnsemble(Ensemble):
    """EDAC's critics: ReLU networks on (observation, action). `FastReluEnsemble`'s reference.

    `hidden_dtype=torch.bfloat16` lowers the precision of the products between hidden layers.
    The stored weights, the first layer and the output keep theirs. Initial Q is near `start`.

    Example:
        >>> ensemble = ReluEnsemble(count=10, observation_size=11, action_size=3)
        >>> ensemble(torch.zeros(8, 11), torch.zeros(8, 3), torch.arange(6)).shape
        torch.Size([6, 8])
    """

    def __init__(
        self,
        count: int,
        observation_size: int,
        action_size: int,
        hidden: Sequence[int] = (256, 256, 256),
        hidden_dtype: torch.dtype | None = None,
        start: float = 0.0,
    ) -> None:
        super().__init__(count)
        if not hidden:
            raise SettingError("The critics need at least one hidden layer.")
        self.hidden_dtype = hidden_dtype
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in pairwise((observation_size + action_size, *hidden)):
            bound = inputs**-0.5
            self.weights.append(torch.empty(count, outputs, inputs).uniform_(-bound, bound))
            self.biases.append(torch.full((count, outputs), 0.1))
        self.weights.append(torch.empty(count, 1, hidden[-1]).uniform_(-3e-3, 3e-3))
        self.biases.append(torch.empty(count, 1).uniform_(-3e-3, 3e-3) + start)

    def forward(self, observation: Tensor, action: Tensor, members: Tensor) -> Tensor:
        hidden = torch.cat([observation.expand(*action.shape[:-1], -1), action], dim=-1)
        hidden = hidden.expand(len(members), *hidden.shape[-2:])
        *layers, (output_weight, output_bias) = (
            (select_members(weight, members), select_members(bias, members))
            for weight, bias in zip(self.weights, self.biases, strict=True)
        )
        dtype = self.hidden_dtype if self.hidden_dtype and len(layers) > 1 else hidden.dtype
        for weight, bias in layers:
            product = stacked_linear(hidden, weight.to(hidden.dtype))
            hidden = self._activate(product, bias[:, None]).to(dtype)
        return (hidden * output_weight).sum(-1) + output_bias

    def _activate(self, product: Tensor, bias: Tensor) -> Tensor:
        return (product + bias).relu()


class LayerNormEnsemble(ReluEnsemble):
    """Critics with a non-affine LayerNorm before each ReLU, which bounds Q far from the data.

    Example:
        >>> ensemble = LayerNormEnsemble(count=6, observation_size=11, action_size=3)
        >>> bool(ensemble(torch.full((1, 11), 1e9), torch.zeros(1, 3), torch.arange(4)).max() < 1)
        True
    """

    def _activate(self, product: Tensor, bias: Tensor) -> Tensor:
        return norm_activation(product, bias)
