"""Closed-form gradients for stacked ReLU critics.

A ReLU network is linear between its kinks, so a loss on ∂Q/∂a needs no second derivative: four
passes per critic do what costs autograd about nine. Layers are zₗ = hₗ₋₁Wₗ + bₗ and hₗ = relu(zₗ),
with masks Mₗ = [hₗ > 0]. A stored `weight` is Wₗᵀ, as in `nn.Linear`.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from offbeat.components.modules.ensemble import ReluEnsemble, relu_forward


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

    def with_action_gradient(
        self, observation: Tensor, action: Tensor, members: Tensor
    ) -> tuple[Tensor, Tensor]:
        weights, biases = zip(*self.layers(members), strict=True)
        inputs = torch.cat([observation, action], dim=-1)
        value, slope = _ValueAndSlope.apply(inputs, *weights, *biases)
        return value, slope[..., observation.shape[-1] :]

    def minimum(self, observation: Tensor, action: Tensor, members: Tensor) -> Tensor:
        """The least Q [B]. Each row goes back through its own minimising critic alone."""
        inputs = torch.cat([observation, action], dim=-1)
        with torch.no_grad():
            values, activations = relu_forward(inputs, self.layers(members))
            least, place = values.min(0)
            if not inputs.requires_grad:
                return least
            critic, row = members[place], torch.arange(len(place), device=place.device)
            slope = self.weights[-1][critic, 0]
            for layer in reversed(range(len(activations) - 1)):
                delta = _masked(slope, activations[layer + 1][place, row])
                slope = _times_own_weight(delta, self.weights[layer], critic)
        # Adds zero to the value, and gives it the gradient `slope`.
        return least + (slope * (inputs - inputs.detach())).sum(-1)

    def _select(self, stack: Tensor, members: Tensor) -> Tensor:
        return _Select.apply(stack, members)

    def _relu(self, values: Tensor) -> Tensor:
        return _Relu.apply(values)


def _times_own_weight(delta: Tensor, weight: Tensor, critic: Tensor) -> Tensor:
    """delta[b] @ weight[critic[b]] for every row b, without a copy of the weights for each."""
    outputs = weight.shape[1]
    rows = critic[:, None] * outputs + torch.arange(outputs, device=critic.device)
    return embedding_bag(rows, weight.detach().flatten(0, 1), per_sample_weights=delta, mode="sum")


def _masked(values: Tensor, activation: Tensor) -> Tensor:
    # The sign of a ReLU's output is its mask. Boolean masks compile to slow CPU code.
    return values * activation.sign()


class _Relu(torch.autograd.Function):
    """ReLU with `_masked` as its backward pass, for losses that have no use for ∂Q/∂a."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        activation = values.relu()
        ctx.save_for_backward(activation)
        return activation

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _masked(grad, *ctx.saved_tensors)


class _Select(torch.autograd.Function):
    """stack[members], with a backward pass that gathers. A scatter compiles to scalar CPU code."""

    @staticmethod
    def forward(ctx: Any, stack: Tensor, members: Tensor) -> Tensor:
        ctx.count = len(stack)
        ctx.save_for_backward(members)
        return stack.index_select(0, members)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (members,) = ctx.saved_tensors
        critics = torch.arange(ctx.count, device=members.device)
        is_member, place = (critics[:, None] == members).to(grad.dtype).max(1)
        return grad.index_select(0, place) * is_member.view(-1, *[1] * (grad.ndim - 1)), None


class _ValueAndSlope(torch.autograd.Function):
    """(inputs [B, I], *weights, *biases) to Q [m, B] and ∂Q/∂inputs [m, B, I]."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        depth = len(parameters) // 2
        weights, biases = parameters[:depth], parameters[depth:]
        # 1. Forward, for Q and every hₗ.
        value, activations = relu_forward(inputs, list(zip(weights, biases, strict=True)))
        # 2. Backward from Q alone, for δₗ = ∂Q/∂zₗ.
        slope = weights[-1]
        deltas: list[Tensor] = []
        for layer in reversed(range(depth - 1)):
            deltas.insert(0, _masked(slope, activations[layer + 1]).to(weights[layer].dtype))
            slope = deltas[0] @ weights[layer]
        ctx.depth = depth
        ctx.save_for_backward(slope, *weights, *activations, *deltas)
        return value, slope

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, value_grad: Tensor, slope_grad: Tensor) -> tuple[Tensor | None, ...]:
        slope, *saved = ctx.saved_tensors
        depth = ctx.depth
        weights, activations, deltas = saved[:depth], saved[depth : 2 * depth], saved[2 * depth :]
        error, tangent = value_grad[..., None], slope_grad  # e = ∂L/∂Q and t₀ = ∂L/∂slope
        weight_grads, bias_grads = [], []
        for layer, (weight, delta) in enumerate(zip(weights[:-1], deltas, strict=True)):
            # 4. ∂L/∂Wₗ = (e ⊙ hₗ₋₁ + tₗ₋₁)ᵀ δₗ and ∂L/∂bₗ = Σ e ⊙ δₗ.
            weight_grads.append(delta.mT @ (error * activations[layer] + tangent).to(weight.dtype))
            bias_grads.append((error * delta).sum(1))
            # 3. Push the tangent forward: tₗ = Mₗ ⊙ (tₗ₋₁Wₗ).
            tangent = _masked(tangent.to(weight.dtype) @ weight.mT, activations[layer + 1])
        # The output layer has δ = 1.
        weight_grads.append((error * activations[-1] + tangent).sum(1, keepdim=True))
        bias_grads.append(error.sum(1))
        input_grad = (error * slope).sum(0) if ctx.needs_input_grad[0] else None
        return input_grad, *weight_grads, *bias_grads
