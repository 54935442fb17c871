"""Stacked ReLU critics whose gradients come from `closed_form` instead of autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from offbeat.components import devices
from offbeat.components.kernels import closed_form, critic_groups
from offbeat.components.kernels.members import pad_gradient
from offbeat.components.kernels.modes import in_func_transform
from offbeat.components.modules.ensemble import ReluEnsemble


class FastReluEnsemble(ReluEnsemble):
    """`ReluEnsemble` with the same weights and results, and cheaper gradients.

    A CPU works through the members in groups that fit its cache. A GPU takes all at once.

    Example:
        >>> ensemble = FastReluEnsemble(count=10, observation_size=11, action_size=3)
        >>> value, gradient = ensemble.with_action_gradient(
        ...     torch.zeros(8, 11), torch.zeros(8, 3), torch.arange(6)
        ... )
        >>> value.shape, gradient.shape
        (torch.Size([6, 8]), torch.Size([6, 8, 3]))
    """

    def forward(self, observation: Tensor, action: Tensor, members: Tensor) -> Tensor:
        if action.ndim > 2 or in_func_transform():
            return super().forward(observation, action, members)
        inputs = torch.cat([observation, action], dim=-1)
        if not torch.is_grad_enabled():
            return self._values(inputs, members)
        return self._differentiable(inputs, members, with_slope=False)[0]

    def with_action_gradient(
        self, observation: Tensor, action: Tensor, members: Tensor
    ) -> tuple[Tensor, Tensor]:
        if in_func_transform():
            return super().with_action_gradient(observation, action, members)
        inputs = torch.cat([observation, action], dim=-1)
        value, slope = self._differentiable(inputs, members, with_slope=True)
        return value, slope[..., observation.shape[-1] :]

    def minimum(self, observation: Tensor, action: Tensor, members: Tensor) -> Tensor:
        """Return the minimum Q [B]. In groups, each row backpropagates through one critic only."""
        if in_func_transform():
            return super().minimum(observation, action, members)
        inputs = torch.cat([observation, action], dim=-1)
        with torch.no_grad():
            if not inputs.requires_grad:
                return self._values(inputs, members).amin(0)
            if self._group_size(inputs, members):
                min_q, argmin = self._values(inputs, members).min(0)
                slope = critic_groups.row_slopes(inputs, self._stacks, members[argmin])
            else:
                member_weights = _select(self._stacks, members, self.hidden_dtype)
                values, slopes, *_ = closed_form.values_and_slopes(inputs, member_weights)
                min_q, argmin = values.min(0)
                slope = slopes.take_along_dim(argmin[None, :, None], dim=0)[0]
        # Adds zero to the value, and gives it the gradient `slope`.
        return min_q + (slope * (inputs - inputs.detach())).sum(-1)

    @property
    def _stacks(self) -> list[Tensor]:
        # The compiler of PyTorch 2.11 can loop over a ParameterList, but cannot unpack one with *.
        return [stack for stacks in (self.weights, self.biases) for stack in stacks]

    def _group_size(self, inputs: Tensor, members: Tensor) -> int | None:
        """Return how many members to evaluate at a time, or None for all at once."""
        if not devices.on_host(inputs):
            return None
        return critic_groups.group_size(len(members), len(inputs), self.biases[0].shape[1])

    def _values(self, inputs: Tensor, members: Tensor) -> Tensor:
        if size := self._group_size(inputs, members):
            options = (size, self.hidden_dtype, is_compiling())
            return critic_groups.values(inputs, self._stacks, members, *options)
        return closed_form.values(inputs, _select(self._stacks, members, self.hidden_dtype))[0]

    def _differentiable(
        self, inputs: Tensor, members: Tensor, with_slope: bool
    ) -> tuple[Tensor, Tensor]:
        size, dtype = self._group_size(inputs, members), self.hidden_dtype
        return _ValueAndSlope.apply(inputs, members, size, dtype, with_slope, *self._stacks)


def _select(stacks: Sequence[Tensor], members: Tensor, dtype: torch.dtype | None) -> list[Tensor]:
    return closed_form.in_precision([stack.index_select(0, members) for stack in stacks], dtype)


class _ValueAndSlope(torch.autograd.Function):
    """Computes Q [m, B] and ∂Q/∂inputs [m, B, I], the latter differentiable if `with_slope`."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        members: Tensor,
        size: int | None,
        dtype: torch.dtype | None,
        with_slope: bool,
        *stacks: Tensor,
    ) -> tuple[Tensor, Tensor]:
        ctx.grouping = (size, dtype, is_compiling())
        if size:
            outputs = critic_groups.values_and_slopes(inputs, list(stacks), members, *ctx.grouping)
        else:
            outputs = closed_form.values_and_slopes(inputs, _select(stacks, members, dtype))
        ctx.options = (size, dtype, with_slope, len(stacks))
        ctx.save_for_backward(inputs, members, *stacks, *outputs[1:])
        return outputs[0], outputs[1]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, value_grad: Tensor, slope_grad: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, members, *rest), (size, dtype, with_slope, count) = ctx.saved_tensors, ctx.options
        stacks, (slope, *saved) = rest[:count], rest[count:]
        backward_args = (saved, value_grad, slope_grad if with_slope else None)
        if size:
            grads = critic_groups.gradients(inputs, stacks, members, *ctx.grouping, *backward_args)
        else:
            member_grads = closed_form.gradients(
                inputs, _select(stacks, members, dtype), *backward_args
            )
            pairs = zip(member_grads, stacks, strict=True)
            grads = [pad_gradient(grad, members, len(stack)) for grad, stack in pairs]
        input_grad = (value_grad[..., None] * slope).sum(0) if ctx.needs_input_grad[0] else None
        return input_grad, None, None, None, None, *grads
