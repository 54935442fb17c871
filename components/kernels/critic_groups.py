"""`closed_form` on a CPU, for a few critics at a time.

A core then keeps its critics' activations in its cache, where a whole window's would stream
through memory at every layer. Each function is one operator to `torch.compile`.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.library import custom_op

from offbeat.components.kernels import closed_form
from offbeat.components.kernels.slices import contiguous_slices

CACHED = 2 * 256 * 256  # the activations of one layer that suit a core
FRESH_PAGES = 32 << 20  # bytes from which memory always comes anew from the system


@torch.compiler.assume_constant_result
def group_size(members: int, rows: int, width: int) -> int | None:
    """None for so few critics that one compiled batch of all is faster."""
    size = torch.get_num_threads() * max(1, CACHED // (rows * width))
    return size if members > 2 * size else None


def _groups(
    stacks: Sequence[Tensor], members: Tensor, size: int, dtype: torch.dtype | None
) -> Iterator[tuple[slice | Tensor, list[Tensor]]]:
    """Each group's place in the stacks, and its parameters: views, if it has no gap."""
    listed = members.tolist()
    for start in range(0, len(listed), size):
        own = listed[start : start + size]
        is_run = own == list(range(own[0], own[0] + len(own)))
        place = slice(own[0], own[-1] + 1) if is_run else members[start : start + size]
        yield place, closed_form.in_precision([stack[place] for stack in stacks], dtype)


@custom_op("offbeat::critic_values", mutates_args=())
def values(
    inputs: Tensor, stacks: list[Tensor], members: Tensor, size: int, dtype: torch.dtype | None
) -> Tensor:
    groups = _groups(stacks, members, size, dtype)
    return torch.cat([closed_form.values(inputs, own)[0] for _, own in groups])


@custom_op("offbeat::critic_slopes", mutates_args=())
def values_and_slopes(
    inputs: Tensor, stacks: list[Tensor], members: Tensor, size: int, dtype: torch.dtype | None
) -> list[Tensor]:
    groups = _groups(stacks, members, size, dtype)
    return _joined([closed_form.values_and_slopes(inputs, own) for _, own in groups])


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
    """Of the whole stacks."""
    grads, each = [_zeros_beside(members, stack) for stack in stacks], len(stacks) - 3
    for group, (place, own) in enumerate(_groups(stacks, members, size, dtype)):
        rows, kept = (
            slice(group * size, (group + 1) * size),
            saved[group * each : (group + 1) * each],
        )
        tangent = None if slope_grad is None else slope_grad[rows]
        views = [grad[place] if isinstance(place, slice) else None for grad in grads]
        parts = closed_form.gradients(inputs, own, kept, value_grad[rows], tangent, views)
        for grad, view, part in zip(grads, views, parts, strict=True):
            if part is not view:
                grad[place] = part.to(grad.dtype)
    return grads


def _zeros_beside(members: Tensor, stack: Tensor) -> Tensor:
    """Like `stack`, with zeros for the other critics."""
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
    """∂Q/∂inputs [B, I] of each row's own critic."""
    ordered, order = critics.sort(stable=True)
    chosen, counts = ordered.unique_consecutive(return_counts=True)
    pairs = zip(
        inputs[order].split(counts.tolist()), _groups(stacks, chosen, 1, dtype), strict=True
    )
    slopes = [closed_form.values_and_slopes(rows, own)[1][0] for rows, (_, own) in pairs]
    return torch.empty_like(inputs).index_copy_(0, order, torch.cat(slopes))


def _joined(groups: list[list[Tensor]]) -> list[Tensor]:
    """The values and the slopes of all, and then what each group has saved."""
    together = [torch.cat([group[place] for group in groups]) for place in (0, 1)]
    return together + [tensor for group in groups for tensor in group[2:]]


@values_and_slopes.register_fake
def _shapes(
    inputs: Tensor, stacks: list[Tensor], members: Tensor, size: int, dtype: torch.dtype | None
) -> list[Tensor]:
    groups = (
        closed_form.in_precision([stack[: len(part)] for stack in stacks], dtype)
        for part in members.split(size)
    )
    return _joined([closed_form.values_and_slopes(inputs, own) for own in groups])


values.register_fake(lambda inputs, _, members, *rest: inputs.new_empty(len(members), len(inputs)))
gradients.register_fake(lambda _, stacks, *rest: [own.new_empty(own.shape) for own in stacks])
own_slopes.register_fake(lambda inputs, *rest: torch.empty_like(inputs))
