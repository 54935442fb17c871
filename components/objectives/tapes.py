"""Helpers shared by the losses on tapes: batches of whole episodes laid end to end."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from offbeat.components.modules.encoder import HistoryEncoder


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is 1, or 0 if the mask is all zero."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


@torch.compiler.disable  # Dynamo cannot resume after a graph break inside `to_module`
def target_successors(
    encoder: HistoryEncoder, weights: TensorDictBase, tape: TensorDictBase
) -> Tensor:
    """Return `encoder.successors(tape)` under `weights`, the whole network's target parameters."""
    if encoder.memory is None:
        return encoder.successors(tape)
    with weights["encoder"].to_module(encoder, preserve_module_state=False):
        return encoder.successors(tape)


def use_head_params(head: torch.nn.Module, weights: TensorDictBase) -> Any:
    """Return a context in which `head` uses `weights["head"]`. The encoder is unchanged."""
    return weights["head"].to_module(head, preserve_module_state=False)
