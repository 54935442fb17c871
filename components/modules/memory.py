"""Recurrent layers that read a whole tape in training, and one step at a time when acting.

The linear recurrent unit (LRU) is the memory of NEUBAY (Ni et al., arXiv 2512.04341).
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, glu

from offbeat.components.kernels.scan import linear_scan
from offbeat.components.kernels.tape_lstm import tape_lstm
from offbeat.components.modules.stacked_mlp import product


class Memory(nn.Module):
    """The base class of recurrent layers from `width` to `width`, whose state starts at zero.

    A subclass implements `step`. It may also override `forward`, which by default loops over time.

    Example:
        >>> class RunningSum(Memory):
        ...     def step(self, inputs, state):
        ...         return state + inputs, state + inputs
        >>> is_init = torch.tensor([True, False, True])
        >>> RunningSum(width=1, state_size=1)(torch.ones(3, 1), is_init).flatten()
        tensor([1., 2., 1.])
    """

    def __init__(self, width: int, state_size: int) -> None:
        super().__init__()
        self.width, self.state_size = width, state_size

    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs [B, width] and the next state [B, state_size]."""
        raise NotImplementedError

    @torch.compiler.disable  # compiling would unroll the whole tape
    def forward(self, inputs: Tensor, is_init: Tensor) -> Tensor:
        """Return the outputs [T, width] along a tape. `is_init` [T] marks episode starts."""
        state, outputs = inputs.new_zeros(1, self.state_size), []
        for row, starts in zip(inputs, is_init, strict=True):
            output, state = self.step(row[None], torch.where(starts, 0, state))
            outputs.append(output)
        return torch.cat(outputs)


class LSTMMemory(Memory):
    """A residual LSTM: x + LSTM(x).

    As in the LRU, the skip connection passes the current input through an encoder that learns
    slowly.

    Example:
        >>> LSTMMemory(width=16)(torch.zeros(5, 16), torch.arange(5) % 3 == 0).shape
        torch.Size([5, 16])
    """

    def __init__(self, width: int = 256) -> None:
        super().__init__(width, state_size=2 * width)
        self.arguments = {"width": width}
        self.lstm = _StationaryLSTM(width, width)

    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = torch.lstm_cell(inputs, state.chunk(2, dim=-1), *self.lstm.layer_weights())
        return inputs + hidden, torch.cat([hidden, cell], dim=-1)

    def forward(self, inputs: Tensor, is_init: Tensor) -> Tensor:
        return inputs + tape_lstm(inputs, is_init, self.lstm.layer_weights())


class _StationaryLSTM(nn.LSTM):
    """One layer's weights, which stay at their addresses because a graph may have recorded those.

    On a GPU, `nn.LSTM` moves them whenever target weights are swapped in or out.
    """

    def flatten_parameters(self) -> None:
        """Leave the weights where they are."""

    def layer_weights(self) -> list[Tensor]:
        names = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
        return [getattr(self, name) for name in names]


class LRUMemory(Memory):
    """NEUBAY's linear recurrent unit: layers of x + GLU(GELU(LRU(LayerNorm(x)))).

    Args:
        states: complex states in each layer; half the width by default.
        hidden_dtype: the precision of the matrix products along a tape. The recurrence and `step`
            use the weights' precision.

    Example:
        >>> LRUMemory(width=16)(torch.zeros(5, 16), torch.arange(5) % 3 == 0).shape
        torch.Size([5, 16])
    """

    def __init__(
        self,
        width: int = 256,
        states: int | None = None,
        layers: int = 2,
        hidden_dtype: torch.dtype | None = None,
    ) -> None:
        states = states or max(1, width // 2)
        super().__init__(width, state_size=2 * states * layers)
        self.arguments = {"width": width, "states": states, "layers": layers}
        self.layers = nn.ModuleList(_LRULayer(width, states, hidden_dtype) for _ in range(layers))

    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        states = []
        layer_states = state.chunk(len(self.layers), dim=-1)
        for layer, layer_state in zip(self.layers, layer_states, strict=True):
            inputs, next_state = layer(inputs, state=layer_state.unflatten(-1, (-1, 2)))
            states.append(next_state.flatten(-2))
        return inputs, torch.cat(states, dim=-1)

    def forward(self, inputs: Tensor, is_init: Tensor) -> Tensor:
        keep = 1 - is_init.to(inputs.dtype)
        for layer in self.layers:
            inputs, _ = layer(inputs, keep=keep)
        return inputs


class _LRULayer(nn.Module):
    """One LRU layer: hₜ = λ ⊙ hₜ₋₁ + g ⊙ Bxₜ and yₜ = Re(Chₜ) + D ⊙ xₜ.

    λ = exp(−exp(ν) + i exp(θ)). A last dimension of 2 holds a real and an imaginary part.
    """

    def __init__(self, width: int, states: int, hidden_dtype: torch.dtype | None) -> None:
        super().__init__()
        self.hidden_dtype = hidden_dtype
        squared_radius = 0.81 * (1 - torch.rand(states))  # never 0, so its log is finite
        self.nu = nn.Parameter((-0.5 * squared_radius.log()).log())
        self.theta = nn.Parameter((2 * math.pi * (1 - torch.rand(states))).log())
        self.log_gain = nn.Parameter(0.5 * (1 - squared_radius).log())
        self.b = nn.Parameter(torch.randn(width, states, 2) / math.sqrt(2 * width))
        self.c = nn.Parameter(torch.randn(width, states, 2) / math.sqrt(states))
        self.d = nn.Parameter(torch.randn(width))
        self.norm, self.gate = nn.LayerNorm(width), nn.Linear(width, 2 * width)

    def forward(
        self, inputs: Tensor, keep: Tensor | None = None, state: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the outputs and h: along a tape, given `keep`, or for one step from `state`."""
        dtype, x = self.hidden_dtype if state is None else None, self.norm(inputs)
        radius, phase = (-self.nu.exp()).exp(), self.theta.exp()
        real, imaginary = radius * phase.cos(), radius * phase.sin()
        scaled_b = self.b * self.log_gain.exp()[:, None]
        drive = product(x, scaled_b.flatten(1), dtype).unflatten(-1, (-1, 2))
        if state is None:
            h = linear_scan(torch.stack([real, imaginary], dim=-1), drive, keep)
        else:
            state_real, state_imaginary = state.unbind(-1)
            decayed_real = real * state_real - imaginary * state_imaginary
            decayed_imaginary = real * state_imaginary + imaginary * state_real
            h = drive + torch.stack([decayed_real, decayed_imaginary], dim=-1)
        conjugate = torch.stack([self.c[..., 0], -self.c[..., 1]], dim=-1)
        y = product(h.flatten(-2), conjugate.flatten(1).T, dtype) + self.d * x
        gates = product(gelu(y, approximate="tanh"), self.gate.weight.T, dtype) + self.gate.bias
        return inputs + glu(gates), h


MEMORIES = {"lstm": LSTMMemory, "lru": LRUMemory}
