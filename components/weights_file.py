"""A module's tensors in safetensors, with a version and a checksum. Nothing is unpickled."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from offbeat.components.errors import DataError
from offbeat.components.files import check_version, verified, with_checksum, write_atomic


def write_weights(
    path: Path, module: torch.nn.Module, what: str, version: int, description: dict[str, Any]
) -> None:
    """Save a module's `state_dict`, with `description` under the metadata key `what`."""
    tensors = {name: tensor.cpu() for name, tensor in module.state_dict().items()}
    description = with_checksum({"format": version, **description}, _buffers(tensors))
    write_atomic(path, safetensors.torch.save(tensors, {what: json.dumps(description)}))


@contextmanager
def read_weights(
    path: Path, what: str, version: int
) -> Iterator[tuple[dict[str, Any], dict[str, torch.Tensor]]]:
    """Yield a file's description and tensors. An error in the block is reported as damage.

    Modules built in the block are on the meta device, so they consume no random numbers.
    """
    try:
        with safe_open(path, "pt") as file:
            description = json.loads(file.metadata()[what])
            check_version(path, description["format"], version)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        description = verified(description, _buffers(tensors))
        with torch.device("meta"):
            yield description, tensors
    except DataError:
        raise
    except (SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise DataError(f"{path} is damaged, or is not an Offbeat {what} ({error}).") from None


def _buffers(tensors: dict[str, torch.Tensor]) -> Iterator[Any]:
    """Yield what the checksum covers: each tensor's name, dtype, shape and values."""
    for name, tensor in sorted(tensors.items()):
        yield f"{name} {tensor.dtype} {list(tensor.shape)}".encode()
        yield tensor.flatten().contiguous().view(torch.uint8).numpy()
