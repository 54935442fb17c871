"""Many networks of one architecture, computed as batched matrix products."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from offbeat.components.kernels.norm_activation import norm_activation

SLOPE = 0.01  # of the leaky ReLU


def product(inputs: Tensor, weight: Tensor, dtype: torch.dtype | None) -> Tensor:
    """Return inputs @ weight, multiplied in `dtype` and cast back to the inputs' dtype."""
    if dtype is None:
        return inputs @ weight
    return (inputs.to(dtype) @ weight.to(dtype)).to(inputs.dtype)


def _low_product(inputs: Tensor, weight: Tensor, dtype: torch.dtype | None) -> Tensor:
    """Return inputs @ weight [N, B, O] in `dtype`, for inputs [B, I] or [N, B, I]."""
    dtype = dtype or inputs.dtype
    return torch.bmm(inputs.to(dtype).expand(len(weight), -1, -1), weight.to(dtype))


def _joined_product(first: Tensor, last: Tensor, weight: Tensor, dtype: Any) -> Tensor:
    """`_low_product` of cat(first, last). If only `last` needs a gradient, only it gets one."""
    if first.requires_grad or weight.requires_grad or not last.requires_grad:
        return _low_product(torch.cat([first, last], dim=-1), weight, dtype)
    first_weight, last_weight = weight.split([first.shape[-1], last.shape[-1]], dim=1)
    return _low_product(first, first_weight, dtype) + _low_product(last, last_weight, dtype)


class StackedMLP(nn.Module):
    """`count` networks of Linear → LayerNorm → leaky ReLU blocks and a linear output.

    Args:
        sizes: the widths of the input, each block and the output.
        hidden_dtype: the precision of the blocks' products. The output layer keeps the weights'
            dtype, and so does the first block if `exact_input` is true.
    """

    def __init__(
        self,
        count: int,
        sizes: Sequence[int],
        *,
        normalize: bool = True,
        hidden_dtype: torch.dtype | None = None,
        exact_input: bool = True,
    ) -> None:
        super().__init__()
        self.hidden_dtype, self.exact_input = hidden_dtype, exact_input
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        self.gains, self.shifts = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in pairwise(sizes):
            bound = inputs**-0.5
            self.weights.append(torch.empty(count, inputs, outputs).uniform_(-bound, bound))
            self.biases.append(torch.empty(count, 1, outputs).uniform_(-bound, bound))
        for size in sizes[1:-1] if normalize else ():
            self.gains.append(torch.ones(count, 1, size))
            self.shifts.append(torch.zeros(count, 1, size))

    def freeze(self) -> None:
        """Turn off gradients, and store each block's weights in the dtype of its product."""
        self.requires_grad_(False)
        for weight in list(self.weights)[self.exact_input : -1]:
            weight.data = weight.to(self.hidden_dtype or weight.dtype)

    def forward(
        self, inputs: Tensor, members: Tensor | None = None, action: Tensor | None = None
    ) -> Tensor:
        """Return outputs [N, B, O] for inputs [B, I] or [N, B, I], of `members` only if given.

        An `action` [B, A] is appended to the inputs. Differentiating only the action is cheap.
        """

        def select(stacks: nn.ParameterList, block: int) -> Tensor:
            stack: Tensor = stacks[block]
            return stack if members is None else stack.index_select(0, members)

        values, last = inputs, len(self.weights) - 1
        for block in range(last + 1):
            weight, bias = select(self.weights, block), select(self.biases, block)
            dtype = (
                None if block == last or (block == 0 and self.exact_input) else self.hidden_dtype
            )
            if block == 0 and action is not None:
                products = _joined_product(values, action, weight, dtype)
            else:
                products = _low_product(values, weight, dtype)
            if block == last:
                values = products + bias
            elif len(self.gains):
                affine = (select(self.gains, block), select(self.shifts, block))
                values = norm_activation(products, bias, *affine, SLOPE)
            else:
                values = leaky_relu(products + bias, SLOPE)
        return values
