"""A checkpoint payload without pickle: tensors in safetensors, and their nesting in JSON."""

import json
import zlib
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torchrl.checkpoint import CheckpointAdapter

from offbeat.components.errors import NonFiniteError
from offbeat.components.files import verified, with_checksum, write_atomic


class SafeStateAdapter(CheckpointAdapter):
    """Stores a finite `state_dict` without pickle, which TorchRL's own adapter would load."""

    adapter_id = "offbeat.state"
    format_version = 1

    def save(self, component: Any, path: Path, **_: Any) -> None:
        tensors: dict[str, torch.Tensor] = {}
        tree = _encode(component.state_dict(), tensors)
        if any(tensor.isnan().any() or tensor.isinf().any() for tensor in tensors.values()):
            raise NonFiniteError("The weights or the optimiser's state are no longer finite.")
        payload = safetensors.torch.save(tensors)
        path.mkdir(parents=True, exist_ok=True)
        write_atomic(path / "tensors.safetensors", payload)
        described = with_checksum({"crc32": zlib.crc32(payload), "state": tree})
        write_atomic(path / "state.json", json.dumps(described))

    def load(self, component: Any, path: Path, **_: Any) -> None:
        stored = verified(json.loads((path / "state.json").read_bytes()))
        payload = (path / "tensors.safetensors").read_bytes()
        if zlib.crc32(payload) != stored["crc32"]:
            raise ValueError("its tensors do not match their checksum")
        component.load_state_dict(_decode(stored["state"], safetensors.torch.load(payload)))


def _encode(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    """Convert `value` to JSON. Scalars and lists stay as they are; the rest is {kind: content}."""
    match value:
        case torch.Tensor():
            name = str(len(tensors))
            tensors[name] = value.detach().to("cpu", copy=True).contiguous()
            return {"tensor": name}
        case dict():
            return {"dict": [_encode(list(item), tensors) for item in value.items()]}
        case torch.Size():
            return {"size": list(value)}
        case torch.device():
            return {"device": str(value)}
        case tuple():
            return {"tuple": _encode(list(value), tensors)}
        case list():
            return [_encode(item, tensors) for item in value]
        case None | bool() | int() | float() | str():
            return value
    raise TypeError(f"A checkpoint holds tensors and plain values, not {type(value).__name__}.")


def _decode(node: Any, tensors: dict[str, torch.Tensor]) -> Any:
    match node:
        case {"tensor": name}:
            return tensors[name].clone()  # the file's bytes are read-only
        case {"dict": items}:
            return dict(_decode(items, tensors))
        case {"size": sizes}:
            return torch.Size(sizes)
        case {"device": name}:
            return torch.device(name)
        case {"tuple": items}:
            return tuple(_decode(items, tensors))
        case list():
            return [_decode(item, tensors) for item in node]
    return node
