"""Which of its two forms a kernel should take."""

import torch
from torch.compiler import is_compiling, is_dynamo_compiling


def in_func_transform() -> bool:
    """Return whether `torch.func` is active, as in TorchRL's losses. It needs plain autograd."""
    return not is_dynamo_compiling() and torch._C._are_functorch_transforms_active()


def wants_compiler_form() -> bool:
    """Return whether a graph is being recorded, in which some hand-written gradients are faster."""
    return is_compiling() and not is_dynamo_compiling() and not in_func_transform()
