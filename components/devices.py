"""Where code for a CPU and for a GPU part ways."""

import zlib

import torch
from tensordict import TensorDictBase
from torch import Tensor


def on_host(tensor: Tensor) -> bool:
    """Whether Python may look at its values. A GPU would have to stop, and a graph cannot."""
    return tensor.is_cpu


def send(batch: TensorDictBase, device: torch.device) -> TensorDictBase:
    """From main memory. By way of pinned memory, the copy does not wait for a GPU."""
    if device.type != "cuda":
        return batch
    return batch.apply(lambda own: own.pin_memory().to(device, non_blocking=True), device=device)


def restore_generator(generator: torch.Generator, state: Tensor) -> None:
    """Set a generator's state. One that was saved on another kind of device gives it a seed."""
    if state.shape == generator.get_state().shape:
        generator.set_state(state)
    else:
        generator.manual_seed(zlib.crc32(state.numpy().tobytes()))
