"""Closed-form gradients for a batch of m ReLU critics.

A ReLU network is piecewise linear, so a loss on ∂Q/∂a needs no second derivative. It takes under
four passes per critic, where autograd takes about nine. Comments number the four steps.

The layers are zₗ = hₗ₋₁Wₗ + bₗ and hₗ = relu(zₗ) for l = 1 to n, with masks Mₗ = [hₗ > 0], and Q =
hₙ·w + c. L is the loss. A stored `weight` is Wₗᵀ, as in `nn.Linear`. `parameters` lists the weights
[m, out, in] and then the biases [m, out]. A "slope" is the input gradient ∂Q/∂inputs.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def values(inputs: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Return Q [m, B] and the activations h₁ to hₙ, for inputs [B, I]."""
    (*weights, output_weight), (*biases, output_bias) = _weights_and_biases(parameters)
    # 1. Forward, for Q and every hₗ.
    hidden, activations = inputs.expand(len(output_weight), -1, -1), []
    for weight, bias in zip(weights, biases, strict=True):
        hidden = torch.bmm(hidden, weight.mT).add_(bias[:, None]).relu_().to(weights[-1].dtype)
        activations.append(hidden)
    return (hidden * output_weight).sum(-1) + output_bias, activations


def values_and_slopes(inputs: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Return Q [m, B] and ∂Q/∂inputs [m, B, I], then the tensors to save for `gradients`."""
    (*weights, output_weight), _ = _weights_and_biases(parameters)
    value, (*activations, last_activation) = values(inputs, parameters)
    # 2. Backward from Q alone, for δₗ = ∂Q/∂zₗ. The last, δₙ = Mₙ ⊙ w, is never formed.
    mask, deltas = last_activation.sign(), []
    slope = torch.bmm(mask, (output_weight.mT * weights[-1]).to(mask.dtype))
    for weight, activation in zip(weights[-2::-1], activations[::-1], strict=True):
        deltas.append(_relu_backward(slope, activation))
        slope = torch.bmm(deltas[-1], weight.to(mask.dtype))
    return [value, slope.to(inputs.dtype), *activations, *deltas[::-1], mask]


def gradients(
    inputs: Tensor,
    parameters: Sequence[Tensor],
    saved: Sequence[Tensor],
    value_grad: Tensor,
    slope_grad: Tensor | None,
) -> list[Tensor]:
    """Return ∂L/∂parameters, given e = ∂L/∂Q and t₀ = ∂L/∂slope (None if L ignores the slope)."""
    (*weights, output_weight), biases = _weights_and_biases(parameters)
    activations = [inputs.expand(len(output_weight), -1, -1), *saved[: len(weights) - 1]]
    deltas, tangent = saved[len(weights) - 1 :], slope_grad
    weight_grads, bias_grads = [], []
    for layer, (weight, hidden, delta) in enumerate(zip(weights, activations, deltas, strict=True)):
        # 4. ∂L/∂Wₗ = (e ⊙ hₗ₋₁ + tₗ₋₁)ᵀ δₗ and ∂L/∂bₗ = Σ e ⊙ δₗ.
        error = value_grad[..., None]
        sources = error * hidden if tangent is None else tangent + error * hidden
        weight_grads.append(torch.bmm(delta.mT, sources.to(delta.dtype)))
        bias_grads.append((error * delta).sum(1))
        # 3. Push the tangent forward: tₗ = Mₗ ⊙ (tₗ₋₁Wₗ).
        if tangent is not None and layer + 1 < len(weights):
            pushed = torch.bmm(tangent.to(delta.dtype), weight.to(delta.dtype).mT)
            tangent = _relu_backward(pushed, activations[layer + 1])
    # Layer n's sums used Mₙ in place of δₙ. Multiplied by w, they give that layer's gradients.
    # Multiplied by Wₙ and bₙ, they give ∂L/∂w = Σ (e ⊙ hₙ + tₙ), so tₙ is never computed.
    weight_sum, bias_sum = weight_grads.pop().to(output_weight.dtype), bias_grads.pop()
    output_grad = (weight_sum * weights[-1]).sum(-1) + bias_sum * biases[-2]
    weight_grads += [weight_sum.mul_(output_weight.mT), output_grad[:, None]]
    bias_grads += [bias_sum * output_weight[:, 0], value_grad.sum(1, keepdim=True)]
    return [grad.to(output_weight.dtype) for grad in weight_grads + bias_grads]


def slopes_of_one(inputs: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Return ∂Q/∂inputs [B, I] of a single critic, whose parameters have no first dimension."""
    (*weights, slope), biases = _weights_and_biases(parameters)
    activations = [inputs]
    for weight, bias in zip(weights, biases, strict=False):
        activations.append(torch.addmm(bias, activations[-1], weight.T).relu_())
    for weight, activation in zip(weights[::-1], activations[:0:-1], strict=True):
        slope = _relu_backward(slope, activation) @ weight
    return slope


def in_precision(parameters: Sequence[Tensor], dtype: torch.dtype | None) -> list[Tensor]:
    """Return `parameters` with the hidden-to-hidden weights cast to `dtype`, if one is given."""
    inner = range(1, len(parameters) // 2 - 1) if dtype else ()
    return [
        tensor.to(dtype) if index in inner else tensor for index, tensor in enumerate(parameters)
    ]


def _weights_and_biases(parameters: Sequence[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    return parameters[: len(parameters) // 2], parameters[len(parameters) // 2 :]


def _relu_backward(grad: Tensor, activation: Tensor) -> Tensor:
    return torch.ops.aten.threshold_backward(grad, activation, 0)
