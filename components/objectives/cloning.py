"""Keeping an actor among the logged actions, whatever the scale of Q. This is not in the paper.

The critics' pull on each drawn action ã is given length 1, and k·‖ã − a‖ pulls back with a force
that rises to k as ã leaves the actions that were logged in its state. For k > 1 the two balance
inside the data, however wide that is: with one action, at the quantile (1 + 1/k) / 2 at most.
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
    """The actions [..., A] as they are. Under a batch mean, each one's gradient gets length 1."""
    same: Tensor = _UnitGradient.apply(action)
    return same
