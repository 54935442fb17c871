"""An LSTM along a tape, run on padded batches of episodes of similar length.

The episodes' lengths decide the shapes, so to a graph each pass is one opaque operator. On a GPU,
each forward pass synchronises once, to read where the episodes start.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.library import custom_op

from offbeat.components.kernels.modes import wants_compiler_form

MAX_PADDING = 1.25  # the most rows in a batch for each of the tape's, before `_round_up`

Shape = tuple[int, int]  # steps and episodes

# A forward operator's outputs and inputs for autograd, under the memory of the ticket it returned.
_passes: WeakKeyDictionary[Any, tuple[Tensor, list[Tensor]]] = WeakKeyDictionary()


@torch.compiler.disable
def tape_lstm(inputs: Tensor, is_init: Tensor, weights: list[Tensor]) -> Tensor:
    """Return the outputs [T, width], given the four weights of a one-layer `nn.LSTM`."""
    if not wants_compiler_form():
        return _by_episodes(inputs, is_init, weights)
    trains = torch.is_grad_enabled() and any(x.requires_grad for x in (inputs, *weights))
    return _forward(inputs, is_init, weights, trains)[0]


def _by_episodes(inputs: Tensor, is_init: Tensor, weights: list[Tensor]) -> Tensor:
    starts = (0, *(is_init[1:].nonzero().flatten() + 1).tolist())
    shapes, *indices = padded_batches(starts, len(inputs))
    tape_rows, padded_rows = (index.to(inputs.device, non_blocking=True) for index in indices)
    batches = inputs.index_select(0, tape_rows).split([steps * count for steps, count in shapes])
    outputs = [
        _from_zero_state(batch.view(*shape, -1), weights).flatten(0, 1)
        for batch, shape in zip(batches, shapes, strict=True)
    ]
    return torch.cat(outputs).index_select(0, padded_rows)


@lru_cache(maxsize=1)  # an update reads one tape several times
@torch.inference_mode(False)
def padded_batches(starts: tuple[int, ...], rows: int) -> tuple[list[Shape], Tensor, Tensor]:
    """Return the batches' shapes, the tape's row for each of their rows, and the reverse."""
    shapes, tape_rows = [], []
    padded_rows, offset = torch.empty(rows, dtype=torch.int64), 0
    for group in _group_by_length(starts, rows):
        first_rows, lengths = torch.tensor(group).T
        time = torch.arange(_round_up(group[0][1]))[:, None]
        index, in_episode = (first_rows + time).clamp(max=rows - 1), time < lengths
        padded_rows[index[in_episode]] = offset + in_episode.flatten().nonzero().flatten()
        offset += index.numel()
        shapes.append((len(time), len(group)))
        tape_rows.append(index.flatten())
    return shapes, torch.cat(tape_rows), padded_rows


def _round_up(steps: int) -> int:
    """Keep four significant bits. oneDNN generates code for each new shape, and remembers few."""
    unit = 1 << max(0, steps.bit_length() - 4)
    return -(-steps // unit) * unit


def _from_zero_state(inputs: Tensor, weights: list[Tensor]) -> Tensor:
    """Return the outputs [T, B, width] for inputs [T, B, width]."""
    block = torch.cat([weight.flatten() for weight in weights])  # cuDNN wants them in one
    parts = block.split([weight.numel() for weight in weights])
    zero = inputs.new_zeros(1, *inputs.shape[1:])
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


def _group_by_length(starts: Sequence[int], rows: int) -> list[list[tuple[int, int]]]:
    """Group the episodes' (start, length), longest first, so that each needs little padding."""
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


@custom_op("offbeat::tape_lstm", mutates_args=())
def _forward(
    inputs: Tensor, is_init: Tensor, weights: list[Tensor], trains: bool
) -> tuple[Tensor, Tensor]:
    """Return the outputs, and a ticket with which `_backward` finds this pass."""
    ticket = is_init.new_zeros(1)
    # An operator runs with autograd switched off, which leaving inference mode undoes.
    with torch.inference_mode(False), torch.set_grad_enabled(trains):
        leaves = [x.detach().requires_grad_(trains) for x in (inputs, *weights)]
        outputs = _by_episodes(leaves[0], is_init, leaves[1:])
    _passes[ticket.untyped_storage()] = (outputs, leaves)
    return outputs.detach(), ticket


@custom_op("offbeat::tape_lstm_backward", mutates_args=())
def _backward(ticket: Tensor, grad: Tensor, weights: list[Tensor]) -> list[Tensor]:
    """Return the gradients of the inputs and of each weight."""
    outputs, leaves = _passes.pop(ticket.untyped_storage())
    with torch.inference_mode(False):
        return [part.clone() for part in torch.autograd.grad(outputs, leaves, grad)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs[2])


def _differentiate(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Any, ...]:
    ticket, *weights = ctx.saved_tensors
    input_grad, *weight_grads = _backward(ticket, grad, weights)
    return input_grad, None, weight_grads, None


_forward.register_autograd(_differentiate, setup_context=_save)
_forward.register_fake(lambda x, is_init, *_: (x.new_empty(x.shape), is_init.new_empty(1)))
_backward.register_fake(lambda _, grad, weights: [x.new_empty(x.shape) for x in (grad, *weights)])
