"""A bias, LayerNorm and a leaky ReLU, in a form that compiles to few passes over memory."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, leaky_relu

from offbeat.components.kernels.modes import wants_compiler_form

EPSILON = 1e-5


def norm_activation(
    product: Tensor,
    bias: Tensor,
    gain: Tensor | None = None,
    shift: Tensor | None = None,
    slope: float = 0.0,
) -> Tensor:
    """Return leaky_relu(layer_norm(product + bias) × gain + shift), in the dtype of `bias`.

    `product` is [N, B, width], and the others are [N, 1, width].
    """
    if wants_compiler_form():
        return _NormActivation.apply(product, bias, gain, shift, slope)
    if torch.compiler.is_compiling() and not torch.is_grad_enabled():
        return _in_one_pass(product, bias, gain, shift, slope)[0]
    normalized = layer_norm(product + bias, product.shape[-1:], eps=EPSILON)
    return leaky_relu(_affine(normalized, gain, shift), slope)


def _affine(normalized: Tensor, gain: Tensor | None, shift: Tensor | None) -> Tensor:
    return normalized if gain is None or shift is None else normalized * gain + shift


def _in_one_pass(
    product: Tensor, bias: Tensor, gain: Tensor | None, shift: Tensor | None, slope: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the outputs, and each row's mean and 1 / σ, which one pass over the row gives."""
    inputs = product + bias
    first = inputs[..., :1]  # measured from it, a row far from zero keeps its digits
    offset = (inputs - first).mean(-1, keepdim=True)
    variance = ((inputs - first).square().mean(-1, keepdim=True) - offset.square()).clamp(min=0)
    mean = first + offset
    scale = (variance + EPSILON).rsqrt()
    outputs = _affine((inputs - mean) * scale, gain, shift)
    return torch.maximum(outputs, slope * outputs) if slope else outputs.relu(), mean, scale


class _NormActivation(torch.autograd.Function):
    """Keeps only the product and two statistics for each row, and recomputes the rest."""

    @staticmethod
    def forward(
        ctx: Any, product: Tensor, bias: Tensor, gain: Tensor, shift: Tensor, slope: float
    ) -> Tensor:
        outputs, mean, scale = _in_one_pass(product, bias, gain, shift, slope)
        ctx.slope = slope
        ctx.save_for_backward(product, bias, gain, shift, mean, scale)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("a second derivative of LayerNorm needs torch.func")
        product, bias, gain, shift, mean, scale = ctx.saved_tensors
        normalized = (product + bias - mean) * scale
        grad = torch.where(_affine(normalized, gain, shift) > 0, grad, ctx.slope * grad)
        gain_grad = shift_grad = None
        if gain is not None:
            gain_grad, shift_grad = _over_rows(grad * normalized), _over_rows(grad)
            grad = grad * gain
        along = (grad * normalized).mean(-1, keepdim=True)
        grad = scale * (grad - grad.mean(-1, keepdim=True) - normalized * along)
        return grad.to(product.dtype), _over_rows(grad), gain_grad, shift_grad, None


def _over_rows(grad: Tensor) -> Tensor:
    return grad.sum(-2, keepdim=True)
