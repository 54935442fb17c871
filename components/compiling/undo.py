"""Running code on trial: its writes to tensors and its random draws can be taken back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

STATISTICS = ("running_mean", "running_var")  # batch norm writes these, and its schema is silent


class UndoLog(TorchDispatchMode):
    """Inside this context, a tensor from outside it is copied before it is first written to."""

    def __init__(self) -> None:
        super().__init__()
        self._before: dict[StorageWeakRef, tuple[Tensor, Tensor]] = {}  # a memory, and its copy
        self._created: set[StorageWeakRef] = set()
        gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        self._streams = {own: own.get_state() for own in (torch.default_generator, *gpus)}

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        self.save(written_by(operator, args, kwargs))
        if (stream := kwargs.get("generator")) is not None:
            self._streams.setdefault(stream, stream.get_state())
        result = operator(*args, **kwargs)
        inputs = [] if is_literal(operator, args) else tensors_in((args, kwargs))
        given = {memory_key(tensor) for tensor in inputs}
        self._created |= {memory_key(tensor) for tensor in tensors_in(result)} - given
        return result

    @property
    def memories(self) -> list[Tensor]:
        """A flat view of each memory that has been saved."""
        return [memory for memory, _ in self._before.values()]

    def stream_states(self) -> list[Tensor]:
        """Return where each random stream stands now."""
        return [stream.get_state() for stream in self._streams]

    def save(self, tensors: Iterable[Tensor]) -> None:
        """Copy the memory of each tensor that is from outside, unless it has a copy already."""
        for tensor in tensors:
            if (key := memory_key(tensor)) not in self._created and key not in self._before:
                memory = whole_memory(tensor)
                self._before[key] = (memory, memory.clone())

    def undo(self) -> None:
        for memory, copy in self._before.values():
            memory.copy_(copy)
        for stream, state in self._streams.items():
            stream.set_state(state)


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def is_literal(operator: Any, args: Sequence[Any]) -> bool:
    """Return whether the call announces a new `torch.tensor(...)`, and not a view of an array."""
    return operator is torch.ops.aten.lift_fresh.default and args[0].untyped_storage().resizable()


def memory_key(tensor: Tensor) -> StorageWeakRef:
    """Identify the memory that a tensor and all its views share, without keeping it alive."""
    return StorageWeakRef(tensor.untyped_storage())


def whole_memory(tensor: Tensor) -> Tensor:
    """Return a flat view of all the memory of which `tensor` may be a part."""
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())


def written_by(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[Tensor]:
    """Yield the tensors whose values a call of `operator` changes."""
    if torch.Tag.inplace_view in operator.tags:
        return
    for place, spec in enumerate(operator._schema.arguments):
        if (spec.alias_info and spec.alias_info.is_write) or spec.name in STATISTICS:
            yield from tensors_in(args[place] if place < len(args) else kwargs.get(spec.name))
