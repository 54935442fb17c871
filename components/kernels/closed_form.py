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
        hidden = (
            torch.bmm(hidden, weight.mT)
            .add_(bias[:, None].to(weight.dtype))
            .relu_()
            .to(weights[-1].dtype)
        )
        activations.append(hidden)
    value = torch.bmm(output_weight, hidden.to(output_weight.dtype).mT)[:, 0] + output_bias
    return value, activations


def values_and_slopes(inputs: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Return Q [m, B] and ∂Q/∂inputs [m, B, I], then the tensors to save for `gradients`."""
    (*weights, output_weight), _ = _weights_and_biases(parameters)
    value, (*activations, last_activation) = values(inputs, parameters)
    # 2. Backward from Q alone, for δₗ = ∂Q/∂zₗ. The last, δₙ = Mₙ ⊙ w, is never formed.
    mask, deltas = last_activation.sign_(), []
    slope = torch.bmm(mask, (output_weight.mT * weights[-1]).to(mask.dtype))
    for weight, activation in zip(weights[-2::-1], activations[::-1], strict=True):
        deltas.append(_relu_backward(slope, activation).to(weight.dtype))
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
    """Return ∂L/∂parameters, given e = ∂L/∂Q and t₀ = ∂L/∂slope (None if L ignores the slope).

    A hidden layer's weight gradient is written into its entry of `out`, unless that is None.
    """
    (*weights, output_weight), biases = _weights_and_biases(parameters)
    activations = [inputs.expand(len(output_weight), -1, -1), *saved[: len(weights) - 1]]
    deltas, tangent = saved[len(weights) - 1 :], slope_grad
    weight_grads, bias_grads = [], []
    for layer, (weight, hidden, delta) in enumerate(zip(weights, activations, deltas, strict=True)):
        # 4. ∂L/∂Wₗ = (e ⊙ hₗ₋₁ + tₗ₋₁)ᵀ δₗ and ∂L/∂bₗ = Σ e ⊙ δₗ.
        error = value_grad[..., None].to(weight.dtype)
        sources = error * hidden if tangent is None else torch.addcmul(tangent, error, hidden)
        weight_grads.append(_bmm_into(delta.mT, sources, out[layer]))
        bias_grads.append(torch.bmm(error.mT, delta)[:, 0])
        # 3. Push the tangent forward: tₗ = Mₗ ⊙ (tₗ₋₁Wₗ).
        if tangent is not None and layer + 1 < len(weights):
            next_hidden = activations[layer + 1]
            tangent = _relu_backward(
                torch.bmm(tangent, weight.mT).to(next_hidden.dtype), next_hidden
            )
    # Layer n's sums used Mₙ in place of δₙ. Multiplied by w, they give that layer's gradients.
    # Multiplied by Wₙ and bₙ, they give ∂L/∂w = Σ (e ⊙ hₙ + tₙ), so tₙ is never computed.
    weight_sum, bias_sum = weight_grads.pop().to(output_weight.dtype), bias_grads.pop()
    output_grad = (weight_sum * weights[-1]).sum(-1) + bias_sum * biases[-2]
    weight_grads += [weight_sum.mul_(output_weight.mT), output_grad[:, None]]
    bias_grads += [bias_sum * output_weight[:, 0], value_grad.sum(1, keepdim=True)]
    return weight_grads + bias_grads


def in_precision(parameters: Sequence[Tensor], dtype: torch.dtype | None) -> list[Tensor]:
    """Return `parameters` with the hidden-to-hidden weights cast to `dtype`, if one is given."""
    inner = range(1, len(parameters) // 2 - 1) if dtype else ()
    return [
        tensor.to(dtype) if index in inner else tensor for index, tensor in enumerate(parameters)
    ]


def _weights_and_biases(parameters: Sequence[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    return parameters[: len(parameters) // 2], parameters[len(parameters) // 2 :]


def _bmm_into(left: Tensor, right: Tensor, out: Tensor | None) -> Tensor:
    if out is None or out.dtype == left.dtype:
        return torch.bmm(left, right, out=out)
    return out.copy_(torch.bmm(left, right))


def _relu_backward(grad: Tensor, activation: Tensor) -> Tensor:
    if torch.compiler.is_compiling():  # a comparison would compile to slow CPU code
        return grad * activation.sign()
    return torch.ops.aten.threshold_backward(grad, activation, 0, grad_input=grad)
