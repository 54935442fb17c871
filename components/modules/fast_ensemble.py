"""Stacked ReLU critics whose gradients come from `closed_form` instead of autograd."""

from typing import Any

import torch
from torch import Tensor

from offbeat.components import devices
from offbeat.components.kernels import closed_form
from offbeat.components.kernels.members import select_members
from offbeat.components.kernels.modes import in_func_transform
from offbeat.components.kernels.row_slopes import row_slopes
from offbeat.components.modules.ensemble import ReluEnsemble

FEW_MEMBERS = 6  # up to so many, the slopes of all cost less than sorting the rows among them


class FastReluEnsemble(ReluEnsemble):
    """`ReluEnsemble` with the same weights and results, and cheaper gradients.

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
        return _ValueAndSlope.apply(inputs, self.hidden_dtype, False, *self._selected(members))[0]

    def with_action_gradient(
        self, observation: Tensor, action: Tensor, members: Tensor
    ) -> tuple[Tensor, Tensor]:
        if in_func_transform():
            return super().with_action_gradient(observation, action, members)
        inputs, parameters = torch.cat([observation, action], dim=-1), self._selected(members)
        value, slope = _ValueAndSlope.apply(inputs, self.hidden_dtype, True, *parameters)
        return value, slope[..., observation.shape[-1] :]

    def minimum(self, observation: Tensor, action: Tensor, members: Tensor) -> Tensor:
        """Return the minimum Q [B]. Among many critics, a row's gradient goes through one only."""
        if in_func_transform():
            return super().minimum(observation, action, members)
        inputs = torch.cat([observation, action], dim=-1)
        with torch.no_grad():
            if not inputs.requires_grad:
                return self._values(inputs, members).amin(0)
            if devices.on_host(inputs) and len(members) > FEW_MEMBERS:
                min_q, argmin = self._values(inputs, members).min(0)
                slope = row_slopes(inputs, self._stacks, members[argmin])
            else:
                parameters = closed_form.in_precision(self._selected(members), self.hidden_dtype)
                values, slopes, *_ = closed_form.values_and_slopes(inputs, parameters)
                min_q, argmin = values.min(0)
                slope = slopes.take_along_dim(argmin[None, :, None], dim=0)[0]
        # Adds zero to the value, and gives it the gradient `slope`.
        return min_q + (slope * (inputs - inputs.detach())).sum(-1)

    @property
    def _stacks(self) -> list[Tensor]:
        # The compiler of PyTorch 2.11 can loop over a ParameterList, but cannot unpack one with *.
        return [stack for stacks in (self.weights, self.biases) for stack in stacks]

    def _selected(self, members: Tensor) -> list[Tensor]:
        return [select_members(stack, members) for stack in self._stacks]

    def _values(self, inputs: Tensor, members: Tensor) -> Tensor:
        parameters = closed_form.in_precision(self._selected(members), self.hidden_dtype)
        return closed_form.values(inputs, parameters)[0]


class _ValueAndSlope(torch.autograd.Function):
    """Computes Q [m, B] and ∂Q/∂inputs [m, B, I], the latter differentiable if `with_slope`."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, dtype: torch.dtype | None, with_slope: bool, *weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        parameters = closed_form.in_precision(weights, dtype)
        value, slope, *saved = closed_form.values_and_slopes(inputs, parameters)
        ctx.with_slope, ctx.count = with_slope, len(parameters)
        ctx.save_for_backward(inputs, slope, *parameters, *saved)
        return value, slope

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, value_grad: Tensor, slope_grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, slope, *rest = ctx.saved_tensors
        parameters, saved = rest[: ctx.count], rest[ctx.count :]
        tangent = slope_grad if ctx.with_slope else None
        grads = closed_form.gradients(inputs, parameters, saved, value_grad, tangent)
        input_grad = (value_grad[..., None] * slope).sum(0) if ctx.needs_input_grad[0] else None
        return input_grad, None, None, *grads
