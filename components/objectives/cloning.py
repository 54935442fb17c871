"""Keep an actor among the logged actions, whatever the scale of Q. This is not from a paper.

The critics' gradient at each sampled action ã is normalised to length 1. The cloning term k·‖ã − a‖
opposes it, with a mean gradient whose length rises to k as ã leaves the actions logged in its
state. For k > 1 the two balance inside the data, however wide that is: with a one-dimensional
action, at the quantile (1 + 1/k) / 2 at most.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize


class _UnitGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, action: Tensor) -> Tensor:
        return action.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return normalize(gradient, dim=-1, eps=1e-20) / gradient.shape[:-1].numel()


def unit_gradient(action: Tensor) -> Tensor:
    """Return `action` [..., A] as it is, but normalise each row's gradient to 1 / batch size."""
    unchanged: Tensor = _UnitGradient.apply(action)
    return unchanged
