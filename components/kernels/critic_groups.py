"""Run `closed_form` on a CPU, a few critics at a time.

A group's activations stay in the core's cache, where a whole window's would stream through memory
at every layer. `stacks` holds the parameters of all N critics, `members` indexes those to run, and
`size` is the group size. Each kernel is one opaque operator to `torch.compile`.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.library import custom_op

from offbeat.components.kernels import closed_form
from offbeat.components.kernels.slices import contiguous_slices

CACHED = 2 * 256 * 256  # how many activations of one layer suit a core's cache
FRESH_PAGES = 32 << 20  # bytes; larger allocations always get fresh pages from the system


@torch.compiler.assume_constant_result
def group_size(members: int, rows: int, width: int) -> int | None:
    """Return how many critics to run at a time, or None if one compiled batch of all is faster."""
    size = torch.get_num_threads() * max(1, CACHED // (rows * width))
    return size if members > 2 * size else None


def _groups(
    stacks: Sequence[Tensor], members: Tensor, size: int, dtype: torch.dtype | None
) -> Iterator[tuple[slice | Tensor, list[Tensor]]]:
    """Yield each group's index into the stacks and its parameters, as views if it is contiguous."""
    critics = members.tolist()
    for start in range(0, len(critics), size):
        group = critics[start : start + size]
        contiguous = group == list(range(group[0], group[0] + len(group)))
        index = slice(group[0], group[-1] + 1) if contiguous else members[start : start + size]
        yield index, closed_form.in_precision([stack[index] for stack in stacks], dtype)


@custom_op("offbeat::critic_values", mutates_args=())
def values(
    inputs: Tensor, stacks: list[Tensor], members: Tensor, size: int, dtype: torch.dtype | None
) -> Tensor:
    """Return Q [m, B] of the m critics in `members`."""
    groups = _groups(stacks, members, size, dtype)
    return torch.cat([closed_form.values(inputs, parameters)[0] for _, parameters in groups])


@custom_op("offbeat::critic_slopes", mutates_args=())
def values_and_slopes(
    inputs: Tensor, stacks: list[Tensor], members: Tensor, size: int, dtype: torch.dtype | None
) -> list[Tensor]:
    """Return Q [m, B] and ∂Q/∂inputs [m, B, I], then each group's tensors for `gradients`."""
    groups = _groups(stacks, members, size, dtype)
    return _join_groups(
        [closed_form.values_and_slopes(inputs, parameters) for _, parameters in groups]
    )


@custom_op("offbeat::critic_gradients", mutates_args=())
def gradients(
    inputs: Tensor,
    stacks: list[Tensor],
    members: Tensor,
    size: int,
    dtype: torch.dtype | None,
    saved: list[Tensor],
    value_grad: Tensor,
    slope_grad: Tensor | None,
) -> list[Tensor]:
    """Return the parameter gradients of all N critics, zero outside `members`."""
    grads = [_allocate_grad(members, stack) for stack in stacks]
    saved_per_group = len(stacks) - 3
    for group, (index, parameters) in enumerate(_groups(stacks, members, size, dtype)):
        rows = slice(group * size, (group + 1) * size)
        group_saved = saved[group * saved_per_group : (group + 1) * saved_per_group]
        tangent = None if slope_grad is None else slope_grad[rows]
        views = [grad[index] if isinstance(index, slice) else None for grad in grads]
        parts = closed_form.gradients(
            inputs, parameters, group_saved, value_grad[rows], tangent, views
        )
        for grad, view, part in zip(grads, views, parts, strict=True):
            if part is not view:
                grad[index] = part.to(grad.dtype)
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


@custom_op("offbeat::critic_own_slopes", mutates_args=())
def own_slopes(
    inputs: Tensor, stacks: list[Tensor], critics: Tensor, dtype: torch.dtype | None
) -> Tensor:
    """Return ∂Q/∂inputs [B, I], taking row b from the critic `critics[b]`."""
    sorted_critics, order = critics.sort(stable=True)
    members, counts = sorted_critics.unique_consecutive(return_counts=True)
    pairs = zip(
        inputs[order].split(counts.tolist()), _groups(stacks, members, 1, dtype), strict=True
    )
    slopes = [
        closed_form.values_and_slopes(rows, parameters)[1][0] for rows, (_, parameters) in pairs
    ]
    return torch.empty_like(inputs).index_copy_(0, order, torch.cat(slopes))


def _join_groups(groups: list[list[Tensor]]) -> list[Tensor]:
    """Concatenate the groups' values and slopes, and append each group's saved tensors."""
    outputs = [torch.cat([group[index] for group in groups]) for index in (0, 1)]
    return outputs + [tensor for group in groups for tensor in group[2:]]


@values_and_slopes.register_fake
def _fake_values_and_slopes(
    inputs: Tensor, stacks: list[Tensor], members: Tensor, size: int, dtype: torch.dtype | None
) -> list[Tensor]:
    groups = (
        closed_form.in_precision([stack[: len(part)] for stack in stacks], dtype)
        for part in members.split(size)
    )
    return _join_groups(
        [closed_form.values_and_slopes(inputs, parameters) for parameters in groups]
    )


values.register_fake(lambda inputs, _, members, *rest: inputs.new_empty(len(members), len(inputs)))
gradients.register_fake(lambda _, stacks, *rest: [p.new_empty(p.shape) for p in stacks])
own_slopes.register_fake(lambda inputs, *rest: torch.empty_like(inputs))
