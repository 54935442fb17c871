"""A module's tensors in safetensors, with a versioned description in JSON. Nothing is unpickled."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from offbeat.components.errors import DataError
from offbeat.components.files import check_version, write_whole


def write_weights(
    path: Path, module: torch.nn.Module, what: str, version: int, description: dict[str, Any]
) -> None:
    tensors = {name: tensor.cpu() for name, tensor in module.state_dict().items()}
    metadata = {what: json.dumps({"format": version, **description})}
    write_whole(path, safetensors.torch.save(tensors, metadata))


@contextmanager
def read_weights(
    path: Path, what: str, version: int
) -> Iterator[tuple[dict[str, Any], dict[str, torch.Tensor]]]:
    """Yield the description and the tensors. A failure in the block also counts as damage.

    Modules made in the block draw no weights, so the caller's random stream is untouched.
    """
    try:
        with safe_open(path, "pt") as file:
            description = json.loads(file.metadata()[what])
            check_version(path, description["format"], version)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        with torch.device("meta"):
            yield description, tensors
    except DataError:
        raise
    except (SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise DataError(f"{path} is damaged, or is not an Offbeat {what} ({error}).") from None
