"""Memories that read a whole tape at once when learning, and one step at a time when acting."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, glu

from offbeat.components.kernels.scan import linear_scan
from offbeat.components.modules.stacked_mlp import product

MAX_PADDING = 1.25  # rows computed for each row of the tape


class Memory(nn.Module):
    """Maps vectors of `width` to vectors of `width`, through a state that starts at zero.

    A subclass writes `step`. It may also replace `forward`, whose plain form steps through time.

    Example:
        >>> class RunningSum(Memory):
        ...     def step(self, inputs, state):
        ...         return state + inputs, state + inputs
        >>> is_init = torch.tensor([True, False, True])
        >>> RunningSum(width=1, state_size=1)(torch.ones(3, 1), is_init).flatten()
        tensor([1., 2., 1.])
    """

    compiles = False  # whether `forward` is one graph to `torch.compile`

    def __init__(self, width: int, state_size: int) -> None:
        super().__init__()
        self.width, self.state_size = width, state_size

    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Outputs [B, width] and the next state [B, state_size]."""
        raise NotImplementedError

    @torch.compiler.disable  # it would unroll the whole tape
    def forward(self, inputs: Tensor, is_init: Tensor) -> Tensor:
        """Outputs [T, width] for episodes laid end to end. `is_init` [T] marks their first rows."""
        state, outputs = inputs.new_zeros(1, self.state_size), []
        for row, starts in zip(inputs, is_init, strict=True):
            output, state = self.step(row[None], torch.where(starts, 0, state))
            outputs.append(output)
        return torch.cat(outputs)


class LSTMMemory(Memory):
    """x + LSTM(x). As in the LRU, the skip lets the present through an encoder that learns slowly.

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

    @torch.compiler.disable  # the episodes' lengths decide the shapes
    def forward(self, inputs: Tensor, is_init: Tensor) -> Tensor:
        """Run the LSTM on padded batches, each of episodes of about one length.

        Their shapes depend on `is_init`, so on a GPU each call waits once, to read it.
        """
        rows, padded = len(inputs), []
        starts = [0, *(is_init[1:].nonzero().flatten() + 1).tolist()]
        place, done = torch.empty(rows, dtype=torch.int64), 0
        for group in _by_length(starts, rows):
            first, lengths = torch.tensor(group).T
            time = torch.arange(group[0][1])[:, None]
            index, inside = (
                (first + time).clamp(max=rows - 1),
                time < lengths,
            )  # [longest, episodes]
            batch = inputs.index_select(0, index.flatten().to(inputs.device, non_blocking=True))
            padded.append(self.lstm(batch.view(*index.shape, -1)).flatten(0, 1))
            place[index[inside]] = done + inside.flatten().nonzero().flatten()
            done += index.numel()
        return inputs + torch.cat(padded).index_select(
            0, place.to(inputs.device, non_blocking=True)
        )


class _StationaryLSTM(nn.LSTM):
    """A one-layer LSTM whose weights stay at their addresses, which a CUDA graph may have recorded.

    cuDNN wants the weights in one block of memory. `nn.LSTM` moves them into a new block whenever
    target weights are swapped in or out. This one gives cuDNN a copy.
    """

    def flatten_parameters(self) -> None:
        """Leave the weights where they are."""

    def layer_weights(self) -> list[Tensor]:
        names = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
        return [getattr(self, name) for name in names]

    def forward(self, inputs: Tensor) -> Tensor:  # type: ignore[override]
        """Return the outputs [T, B, width] for inputs [T, B, width], from a state of zero."""
        weights = self.layer_weights()
        block = torch.cat([weight.flatten() for weight in weights])
        parts = block.split([weight.numel() for weight in weights])
        zero = inputs.new_zeros(1, inputs.shape[1], self.hidden_size)
        return torch.lstm(
            inputs,
            (zero, zero),
            [part.view_as(weight) for part, weight in zip(parts, weights, strict=True)],
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=torch.is_grad_enabled(),
            bidirectional=False,
            batch_first=False,
        )[0]


def _by_length(starts: list[int], rows: int) -> list[list[tuple[int, int]]]:
    """Each episode's (start, length), longest first, in groups that need little padding."""
    episodes = [
        (start, end - start) for start, end in zip(starts, [*starts[1:], rows], strict=True)
    ]
    groups: list[list[tuple[int, int]]] = []
    filled = 0
    for start, length in sorted(episodes, key=lambda episode: -episode[1]):
        filled += length
        if not groups or groups[-1][0][1] * (len(groups[-1]) + 1) > MAX_PADDING * filled:
            groups.append([])
            filled = length
        groups[-1].append((start, length))
    return groups


class LRUMemory(Memory):
    """The paper's linear recurrent unit: layers of x + GLU(GELU(LRU(LayerNorm(x)))).

    Args:
        states: complex states in each layer; half the width by default.
        hidden_dtype: the precision of the matrix products along a tape. The recurrence, and a
            single step, keep the weights' own.

    Example:
        >>> LRUMemory(width=16)(torch.zeros(5, 16), torch.arange(5) % 3 == 0).shape
        torch.Size([5, 16])
    """

    compiles = True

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
        for layer, before in zip(self.layers, state.chunk(len(self.layers), dim=-1), strict=True):
            inputs, after = layer(inputs, before=before.unflatten(-1, (-1, 2)))
            states.append(after.flatten(-2))
        return inputs, torch.cat(states, dim=-1)

    def forward(self, inputs: Tensor, is_init: Tensor) -> Tensor:
        keep = 1 - is_init.to(inputs.dtype)
        for layer in self.layers:
            inputs, _ = layer(inputs, keep=keep)
        return inputs


class _LRULayer(nn.Module):
    """hₜ = λ ⊙ hₜ₋₁ + g ⊙ Bxₜ and yₜ = Re(Chₜ) + D ⊙ xₜ, with λ = exp(−exp(ν) + i exp(θ)).

    A last dimension of 2 holds a real and an imaginary part.
    """

    def __init__(self, width: int, states: int, hidden_dtype: torch.dtype | None) -> None:
        super().__init__()
        self.hidden_dtype = hidden_dtype
        squared_radius = 0.81 * (1 - torch.rand(states))  # never 0, whose log is taken
        self.nu = nn.Parameter((-0.5 * squared_radius.log()).log())
        self.theta = nn.Parameter((2 * math.pi * (1 - torch.rand(states))).log())
        self.log_gain = nn.Parameter(0.5 * (1 - squared_radius).log())
        self.b = nn.Parameter(torch.randn(width, states, 2) / math.sqrt(2 * width))
        self.c = nn.Parameter(torch.randn(width, states, 2) / math.sqrt(states))
        self.d = nn.Parameter(torch.randn(width))
        self.norm, self.gate = nn.LayerNorm(width), nn.Linear(width, 2 * width)

    def forward(
        self, inputs: Tensor, keep: Tensor | None = None, before: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The outputs and h: along a tape with `keep`, or one step on from the states `before`."""
        dtype, x = self.hidden_dtype if before is None else None, self.norm(inputs)
        radius, phase = (-self.nu.exp()).exp(), self.theta.exp()
        real, imaginary = radius * phase.cos(), radius * phase.sin()
        gained = self.b * self.log_gain.exp()[:, None]
        drive = product(x, gained.flatten(1), dtype).unflatten(-1, (-1, 2))
        if before is None:
            h = linear_scan(torch.stack([real, imaginary], dim=-1), drive, keep)
        else:
            a, b = before.unbind(-1)
            h = drive + torch.stack([real * a - imaginary * b, real * b + imaginary * a], dim=-1)
        conjugate = torch.stack([self.c[..., 0], -self.c[..., 1]], dim=-1)
        y = product(h.flatten(-2), conjugate.flatten(1).T, dtype) + self.d * x
        gates = product(gelu(y, approximate="tanh"), self.gate.weight.T, dtype) + self.gate.bias
        return inputs + glu(gates), h


MEMORIES = {"lstm": LSTMMemory, "lru": LRUMemory}
