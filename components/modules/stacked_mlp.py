"""Many networks of one architecture, computed as batched matrix products."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, leaky_relu


def product(inputs: Tensor, weight: Tensor, dtype: torch.dtype | None) -> Tensor:
    """Return inputs @ weight, multiplied in `dtype` and cast back to the inputs' dtype."""
    if dtype is None:
        return inputs @ weight
    return (inputs.to(dtype) @ weight.to(dtype)).to(inputs.dtype)


class _LeakyRelu(torch.autograd.Function):
    """Leaky ReLU whose slope comes from the output's sign: a mask compiles to slow CPU code."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        activation = torch.maximum(values, 0.01 * values)
        ctx.save_for_backward(activation)
        return activation

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad * ctx.saved_tensors[0].sign().clamp(min=0.01)


class _JoinedProduct(torch.autograd.Function):
    """`product` of cat(first, last) that differentiates only `last`. Autograd would do both."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, last: Tensor, weight: Tensor, dtype: Any) -> Tensor:
        ctx.save_for_backward(weight[:, first.shape[-1] :])
        return product(_joined(first, last, len(weight)), weight, dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, (grad @ ctx.saved_tensors[0].mT).sum(0), None, None


def _joined(first: Tensor, last: Tensor, count: int) -> Tensor:
    return torch.cat([first, last], dim=-1).expand(count, -1, -1)


def _first_product(first: Tensor, last: Tensor, weight: Tensor, dtype: Any) -> Tensor:
    in_transform = not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active()
    if last.requires_grad and not (first.requires_grad or weight.requires_grad or in_transform):
        return _JoinedProduct.apply(first, last, weight, dtype)
    return product(_joined(first, last, len(weight)), weight, dtype)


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

        def select(stack: Tensor) -> Tensor:
            return stack if members is None else stack.index_select(0, members)

        values = inputs
        for block in range(len(self.weights)):
            weight, is_output = select(self.weights[block]), block == len(self.weights) - 1
            dtype = None if is_output or (block == 0 and self.exact_input) else self.hidden_dtype
            if block == 0 and action is not None:
                values = _first_product(values, action, weight, dtype) + select(self.biases[block])
            else:
                values = product(values, weight, dtype) + select(self.biases[block])
            if is_output:
                break
            if len(self.gains):
                values = layer_norm(values, values.shape[-1:])
                values = values * select(self.gains[block]) + select(self.shifts[block])
            values = (
                _LeakyRelu.apply(values) if torch.compiler.is_compiling() else leaky_relu(values)
            )
        return values
