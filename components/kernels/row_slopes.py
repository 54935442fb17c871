"""∂Q/∂inputs where each row has a critic of its own, on a CPU.

The rows decide the shapes, so to a graph this is one opaque operator.
"""

import torch
from torch import Tensor
from torch.library import custom_op

from offbeat.components.compiling.products import float32_products
from offbeat.components.kernels.closed_form import slopes_of_one


@custom_op("offbeat::row_slopes", mutates_args=())
def row_slopes(inputs: Tensor, stacks: list[Tensor], critics: Tensor) -> Tensor:
    """Return ∂Q/∂inputs [B, I], taking row b from the critic `critics[b]` of `stacks`.

    Each critic has few rows, so a lower precision would not repay the casting of its weights.
    """
    sorted_critics, order = critics.sort(stable=True)
    members, counts = sorted_critics.unique_consecutive(return_counts=True)
    groups = zip(members.tolist(), inputs[order].split(counts.tolist()), strict=True)
    with float32_products("none"):  # oneDNN would generate and keep code for each number of rows
        slopes = [slopes_of_one(rows, [stack[i] for stack in stacks]) for i, rows in groups]
    return torch.empty_like(inputs).index_copy_(0, order, torch.cat(slopes))


row_slopes.register_fake(lambda inputs, *_: torch.empty_like(inputs))
