"""Closed-form gradients for a batch of ReLU critics.

A ReLU network is linear between its kinks, so a loss on ∂Q/∂a needs no second derivative: under
four passes per critic do what costs autograd about nine. Layers are zₗ = hₗ₋₁Wₗ + bₗ and
hₗ = relu(zₗ), with masks Mₗ = [hₗ > 0], up to Q = h_L·w + c. A stored `weight` is Wₗᵀ, as in
`nn.Linear`. `parameters` are the weights [m, out, in] and then the biases [m, out].
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def values(inputs: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """1. Forward from inputs [B, I], for Q [m, B] and h₁ to h_L."""
    (*weights, output), (*biases, offset) = _halves(parameters)
    hidden, activations = inputs.expand(len(output), -1, -1), []
    for weight, bias in zip(weights, biases, strict=True):
        hidden = (
            torch.bmm(hidden, weight.mT)
            .add_(bias[:, None].to(weight.dtype))
            .relu_()
            .to(weights[-1].dtype)
        )
        activations.append(hidden)
    return torch.bmm(output, hidden.to(output.dtype).mT)[:, 0] + offset, activations


def values_and_slopes(inputs: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Q [m, B] and ∂Q/∂inputs [m, B, I], followed by what `gradients` needs."""
    (*weights, output), _ = _halves(parameters)
    value, (*activations, last) = values(inputs, parameters)
    # 2. Backward from Q alone, for δₗ = ∂Q/∂zₗ. The last, M_L ⊙ w, is never formed.
    mask, deltas = last.sign_(), []
    slope = torch.bmm(mask, (output.mT * weights[-1]).to(mask.dtype))
    for weight, activation in zip(weights[-2::-1], activations[::-1], strict=True):
        deltas.append(_masked(slope, activation).to(weight.dtype))
        slope = torch.bmm(deltas[-1], weight)
    return [value, slope, *activations, *deltas[::-1], mask]


def gradients(
    inputs: Tensor,
    parameters: Sequence[Tensor],
    saved: Sequence[Tensor],
    value_grad: Tensor,
    slope_grad: Tensor | None,
    out: Sequence[Tensor | None],
) -> list[Tensor]:
    """∂L/∂parameters, from e = ∂L/∂Q and t₀ = ∂L/∂slope, if L has a use for the slope.

    A hidden layer's weight gradient is written into its entry of `out`, unless that is None.
    """
    (*weights, output), biases = _halves(parameters)
    activations = [inputs.expand(len(output), -1, -1), *saved[: len(weights) - 1]]
    deltas, tangent = saved[len(weights) - 1 :], slope_grad
    weight_grads, bias_grads = [], []
    for layer, (weight, hidden, delta) in enumerate(zip(weights, activations, deltas, strict=True)):
        # 4. ∂L/∂Wₗ = (e ⊙ hₗ₋₁ + tₗ₋₁)ᵀ δₗ and ∂L/∂bₗ = Σ e ⊙ δₗ.
        error = value_grad[..., None].to(weight.dtype)
        sources = error * hidden if tangent is None else torch.addcmul(tangent, error, hidden)
        weight_grads.append(_product(delta.mT, sources, out[layer]))
        bias_grads.append(torch.bmm(error.mT, delta)[:, 0])
        # 3. Push the tangent forward: tₗ = Mₗ ⊙ (tₗ₋₁Wₗ).
        if tangent is not None and layer + 1 < len(weights):
            above = activations[layer + 1]
            tangent = _masked(torch.bmm(tangent, weight.mT).to(above.dtype), above)
    # The last layer's sums had M_L in place of δ_L. Times w they are its gradients. Times its own
    # parameters they are ∂L/∂w = Σ (e ⊙ h_L + t_L), which saves computing t_L.
    summed, summed_bias = weight_grads.pop().to(output.dtype), bias_grads.pop()
    output_grad = (summed * weights[-1]).sum(-1) + summed_bias * biases[-2]
    weight_grads += [summed.mul_(output.mT), output_grad[:, None]]
    bias_grads += [summed_bias * output[:, 0], value_grad.sum(1, keepdim=True)]
    return weight_grads + bias_grads


def in_precision(parameters: Sequence[Tensor], dtype: torch.dtype | None) -> list[Tensor]:
    """With the weights between hidden layers in `dtype`."""
    between = range(1, len(parameters) // 2 - 1) if dtype else ()
    return [own.to(dtype) if place in between else own for place, own in enumerate(parameters)]


def _halves(parameters: Sequence[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    return parameters[: len(parameters) // 2], parameters[len(parameters) // 2 :]


def _product(left: Tensor, right: Tensor, out: Tensor | None) -> Tensor:
    if out is None or out.dtype == left.dtype:
        return torch.bmm(left, right, out=out)
    return out.copy_(torch.bmm(left, right))


def _masked(values: Tensor, activation: Tensor) -> Tensor:
    if torch.compiler.is_compiling():  # a comparison would compile to slow CPU code
        return values * activation.sign()
    return torch.ops.aten.threshold_backward(values, activation, 0, grad_input=values)
