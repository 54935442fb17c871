"""Helpers for code that differs between a CPU and a GPU."""

import zlib

import torch
from tensordict import TensorDictBase
from torch import Tensor


def on_host(tensor: Tensor) -> bool:
    """Return whether Python may read the values. A read stalls a GPU, and a graph forbids it."""
    return tensor.is_cpu


def send(batch: TensorDictBase, device: torch.device) -> TensorDictBase:
    """Copy a batch from main memory to `device`, through pinned memory so as not to block."""
    if device.type != "cuda":
        return batch
    return batch.apply(lambda x: x.pin_memory().to(device, non_blocking=True), device=device)


def restore_generator(generator: torch.Generator, state: Tensor) -> None:
    """Set a generator's state. A state from another kind of device is hashed into a seed."""
    if state.shape == generator.get_state().shape:
        generator.set_state(state)
    else:
        generator.manual_seed(zlib.crc32(state.numpy().tobytes()))
