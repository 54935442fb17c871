"""Stacked layers of which some members work, with gradients that fuse with an optimiser's step."""

from typing import Any

import torch
from torch import Tensor

from offbeat.components.kernels.modes import wants_compiler_form


def select_members(stack: Tensor, members: Tensor) -> Tensor:
    """Return `stack[members]`, for distinct `members`."""
    if wants_compiler_form():
        return _Select.apply(stack, members)
    return stack.index_select(0, members)


def stacked_linear(inputs: Tensor, weight: Tensor) -> Tensor:
    """Return inputs @ weightᵀ [m, B, O], for inputs [m, B, I] and a weight [m, O, I]."""
    if wants_compiler_form():
        return _Linear.apply(inputs, weight)
    return inputs @ weight.mT


class _Select(torch.autograd.Function):
    """Pads the gradient with a gather. Autograd's scatter would fuse with nothing."""

    @staticmethod
    def forward(ctx: Any, stack: Tensor, members: Tensor) -> Tensor:
        ctx.count = len(stack)
        ctx.save_for_backward(members)
        return stack.index_select(0, members)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        everyone = torch.arange(ctx.count, device=grad.device)
        is_member, position = (everyone[:, None] == ctx.saved_tensors[0]).to(grad.dtype).max(1)
        return grad.index_select(0, position) * is_member.view(-1, *[1] * (grad.ndim - 1)), None


class _Linear(torch.autograd.Function):
    """Gives the weight's gradient in the weight's layout. Autograd's would need transposing."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return inputs @ weight.mT

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        inputs, weight = ctx.saved_tensors
        return grad @ weight, grad.mT @ inputs  # the compiler drops one that is not needed
