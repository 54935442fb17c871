"""Run `closed_form` on a CPU, a few critics at a time.

A group's activations stay in the core's cache, where a whole window's would stream through memory
at every layer. `stacks` holds the parameters of all N critics, `members` indexes those to run, and
`size` is the group size. To a graph, each loop over the groups is one opaque operator. With
`compiled`, the work for one group is a small graph of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.library import custom_op

from offbeat.components.compiling.inductor import compile_function
from offbeat.components.kernels import closed_form
from offbeat.components.kernels.slices import contiguous_slices

CACHED = 2 * 256 * 256  # how many activations of one layer suit a core's cache
FRESH_PAGES = 32 << 20  # bytes; larger allocations always get fresh pages from the system

Dtype = torch.dtype | None


@torch.compiler.assume_constant_result
def group_size(members: int, rows: int, width: int) -> int | None:
    """Return how many critics to run at a time, or None if one compiled batch of all is faster."""
    size = torch.get_num_threads() * max(1, CACHED // (rows * width))
    return size if members > 2 * size else None


def _group_values(dtype: Dtype, inputs: Tensor, *parameters: Tensor) -> list[Tensor]:
    return [closed_form.values(inputs, closed_form.in_precision(parameters, dtype))[0]]


def _group_slopes(dtype: Dtype, inputs: Tensor, *parameters: Tensor) -> list[Tensor]:
    return closed_form.values_and_slopes(inputs, closed_form.in_precision(parameters, dtype))


def _group_gradients(
    dtype: Dtype, count: int, inputs: Tensor, value_grad: Tensor, slope_grad: Any, *tensors: Tensor
) -> list[Tensor]:
    """`tensors` are `count` parameters, as many places for their gradients, and the saved ones."""
    parameters = closed_form.in_precision(tensors[:count], dtype)
    places, saved = tensors[count : 2 * count], tensors[2 * count :]
    grads = closed_form.gradients(inputs, parameters, saved, value_grad, slope_grad)
    for place, grad in zip(places, grads, strict=True):
        place.copy_(grad)
    return []


# Each kernel, and its compiled form.
KERNELS: dict[Any, Callable[..., Sequence[Tensor]]] = {
    kernel: compile_function(kernel) for kernel in (_group_values, _group_slopes, _group_gradients)
}


def _indices(members: Tensor, size: int) -> Iterator[slice | Tensor]:
    """Yield each group's index into the stacks: a slice, which gives views, if it is contiguous."""
    critics = members.tolist()
    for start in range(0, len(critics), size):
        group = critics[start : start + size]
        contiguous = group == list(range(group[0], group[0] + len(group)))
        yield slice(group[0], group[-1] + 1) if contiguous else members[start : start + size]


@custom_op("offbeat::critic_values", mutates_args=())
def values(
    inputs: Tensor, stacks: list[Tensor], members: Tensor, size: int, dtype: Dtype, compiled: bool
) -> Tensor:
    """Return Q [m, B] of the m critics in `members`."""
    kernel = KERNELS[_group_values] if compiled else _group_values
    groups = ([stack[index] for stack in stacks] for index in _indices(members, size))
    return torch.cat([kernel(dtype, inputs, *parameters)[0] for parameters in groups])


@custom_op("offbeat::critic_slopes", mutates_args=())
def values_and_slopes(
    inputs: Tensor, stacks: list[Tensor], members: Tensor, size: int, dtype: Dtype, compiled: bool
) -> list[Tensor]:
    """Return Q [m, B] and ∂Q/∂inputs [m, B, I], then each group's tensors for `gradients`."""
    kernel = KERNELS[_group_slopes] if compiled else _group_slopes
    groups = ([stack[index] for stack in stacks] for index in _indices(members, size))
    return _join_groups([kernel(dtype, inputs, *parameters) for parameters in groups])


@custom_op("offbeat::critic_gradients", mutates_args=())
def gradients(
    inputs: Tensor,
    stacks: list[Tensor],
    members: Tensor,
    size: int,
    dtype: Dtype,
    compiled: bool,
    saved: list[Tensor],
    value_grad: Tensor,
    slope_grad: Tensor | None,
) -> list[Tensor]:
    """Return the parameter gradients of all N critics, zero outside `members`."""
    kernel = KERNELS[_group_gradients] if compiled else _group_gradients
    grads, saved_per_group = [_allocate_grad(members, stack) for stack in stacks], len(stacks) - 3
    for group, index in enumerate(_indices(members, size)):
        rows = slice(group * size, (group + 1) * size)
        upstream = (value_grad[rows], None if slope_grad is None else slope_grad[rows])
        parameters, places = ([stack[index] for stack in part] for part in (stacks, grads))
        group_saved = saved[group * saved_per_group : (group + 1) * saved_per_group]
        kernel(dtype, len(stacks), inputs, *upstream, *parameters, *places, *group_saved)
        if isinstance(index, Tensor):  # the places were copies
            for grad, place in zip(grads, places, strict=True):
                grad[index] = place
    return grads


def _allocate_grad(members: Tensor, stack: Tensor) -> Tensor:
    """Allocate a gradient for `stack`: zero outside `members`, whose rows the caller must fill."""
    if stack.nbytes > FRESH_PAGES:  # NumPy's zeros then cost nothing until they are written
        return (
            torch.from_numpy(np.zeros(stack.nbytes, np.uint8)).view(stack.dtype).view(stack.shape)
        )
    grad, others = stack.new_empty(stack.shape), set(range(len(stack))) - set(members.tolist())
    for rows in contiguous_slices(sorted(others), [0] * len(stack)):
        grad[rows].zero_()
    return grad


@custom_op("offbeat::critic_row_slopes", mutates_args=())
def row_slopes(inputs: Tensor, stacks: list[Tensor], critics: Tensor) -> Tensor:
    """Return ∂Q/∂inputs [B, I], taking row b from the critic `critics[b]`.

    Each critic has few rows, so a lower precision would not repay the casting of its weights.
    """
    sorted_critics, order = critics.sort(stable=True)
    members, counts = sorted_critics.unique_consecutive(return_counts=True)
    slopes = [
        closed_form.slopes_of_one(rows, [stack[member] for stack in stacks])
        for member, rows in zip(members.tolist(), inputs[order].split(counts.tolist()), strict=True)
    ]
    return torch.empty_like(inputs).index_copy_(0, order, torch.cat(slopes))


def _join_groups(groups: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """Concatenate the groups' values and slopes, and append each group's saved tensors."""
    outputs = [torch.cat([group[index] for group in groups]) for index in (0, 1)]
    return outputs + [tensor for group in groups for tensor in group[2:]]


@values_and_slopes.register_fake
def _fake_values_and_slopes(
    inputs: Tensor, stacks: list[Tensor], members: Tensor, size: int, dtype: Dtype, compiled: bool
) -> list[Tensor]:
    groups = ([stack[: len(part)] for stack in stacks] for part in members.split(size))
    return _join_groups([_group_slopes(dtype, inputs, *parameters) for parameters in groups])


values.register_fake(lambda inputs, _, members, *rest: inputs.new_empty(len(members), len(inputs)))
gradients.register_fake(lambda _, stacks, *rest: [p.new_empty(p.shape) for p in stacks])
row_slopes.register_fake(lambda inputs, *rest: torch.empty_like(inputs))
