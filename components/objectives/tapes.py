"""What the losses on tapes share."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from offbeat.components.modules.encoder import HistoryEncoder


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean where `mask` is 1, and 0 if it is nowhere."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


def target_successors(
    encoder: HistoryEncoder, weights: TensorDictBase, tape: TensorDictBase
) -> Tensor:
    """`encoder.successors(tape)` under `weights`, the target parameters of the whole network."""
    if encoder.memory is None:
        return encoder.successors(tape)
    # Compiling cannot resume after a break inside `to_module`, and would trace its every helper.
    swapped = _swapped if encoder.memory.compiles else _swapped_uncompiled
    return swapped(encoder, weights["encoder"], tape)


def swapping(head: torch.nn.Module, weights: TensorDictBase) -> Any:
    """A block in which a network's head has its part of `weights`. The encoder is left alone."""
    return weights["head"].to_module(head, preserve_module_state=False)


def _swapped(encoder: HistoryEncoder, weights: TensorDictBase, tape: TensorDictBase) -> Tensor:
    with weights.to_module(encoder, preserve_module_state=False):
        return encoder.successors(tape)


_swapped_uncompiled = torch.compiler.disable(_swapped)
