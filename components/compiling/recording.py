"""Recording every tensor operation of a call, those of its backward passes included, as a graph.

A tensor is known by its memory and layout, so parameters, optimisers' moments and whatever else the
call touches become the graph's inputs without being listed.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from operator import getitem
from typing import Any, Self
from unittest import mock

import torch
from torch import Tensor, fx
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_map_only

from offbeat.components.compiling.undo import is_literal, memory_key, tensors_in, whole_memory

aten = torch.ops.aten
READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
MAX_OPERATIONS = 10_000  # which already take minutes to compile
INDEXING = (aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_)


class UntraceableError(Exception):
    """The call does something that a graph could not repeat. The message completes "it ..."."""


class Recording(TorchDispatchMode):
    """Records the operations that run inside this context.

    Args:
        arguments: the tensors that are given anew at each call. They are the first inputs.
    """

    def __init__(self, arguments: Sequence[Tensor]) -> None:
        super().__init__()
        self.inputs: list[Tensor] = []
        self._graph = fx.Graph()
        self._last_input: fx.Node | None = None
        self._nodes: dict[Any, fx.Node] = {}  # by memory and layout
        self._memories: dict[Any, tuple[fx.Node, torch.dtype]] = {}  # the first node in each
        self._refusal: str | None = None
        for tensor in arguments:
            self._add_input(tensor)

    def __enter__(self) -> Self:
        self._contexts = ExitStack()
        self._contexts.enter_context(_as_if_compiling())
        self._contexts.enter_context(_NoExits(self))
        for name in ("tolist", "numpy", "__dlpack__"):
            guarded = self._refusing(getattr(Tensor, name))
            self._contexts.enter_context(mock.patch.object(Tensor, name, guarded))
        super().__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._contexts.close()

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if operator.namespace == "profiler":
            return operator(*args, **kwargs)
        self._check(operator, args, kwargs)
        if is_literal(operator, args):  # a write to it must not reach the next call
            operator = aten.clone.default
        node_args, node_kwargs = tree_map_only(Tensor, self._node, (tuple(args), kwargs))
        result = operator(*args, **kwargs)
        changes_layout = torch.Tag.inplace_view in operator.tags  # `_node` makes the new one
        is_announcement = operator is aten.lift_fresh.default
        if (operator._schema.is_mutable or tensors_in(result)) and not (
            changes_layout or is_announcement
        ):
            self._name(result, self._graph.call_function(operator, node_args, node_kwargs))
        return result

    def graph(self, outputs: Sequence[Tensor]) -> fx.GraphModule:
        """Return the recorded call, as a function from `inputs` to `outputs`."""
        if self._refusal:  # even if the recorded code caught the error
            raise UntraceableError(self._refusal)
        self._graph.output(tuple(self._node(tensor) for tensor in outputs))
        return fx.GraphModule(torch.nn.Module(), self._graph)

    def refuse(self, reason: str) -> None:
        self._refusal = self._refusal or reason
        raise UntraceableError(reason)

    def _refusing(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """Return `method`, allowed only inside an operator or on another thread."""

        def guarded(*args: Any, **kwargs: Any) -> Any:
            if self in _get_current_dispatch_mode_stack():
                self.refuse("reads a tensor's values in Python or NumPy")
            return method(*args, **kwargs)

        return guarded

    def _check(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        name = operator.overloadpacket.__name__
        if operator.overloadpacket in INDEXING:
            if any(index is not None and index.dtype == torch.bool for index in args[1]):
                self.refuse("indexes with a mask, where torch.where would keep the shapes fixed")
        elif operator is aten._local_scalar_dense.default:
            self.refuse("reads a tensor's value in Python, as `if`, float() and item() do")
        elif READS_VALUES & set(operator.tags):
            self.refuse(f"calls {name}, whose result's shape or type depends on values")
        if len(self._graph.nodes) > MAX_OPERATIONS:
            self.refuse(f"has over {MAX_OPERATIONS:,} operations, as in a loop over time")
        if kwargs.get("generator") is not None:
            self.refuse("draws from a torch.Generator of its own")
        if operator.overloadpacket in (aten.set_, aten.resize_, aten.resize_as_):
            self.refuse(f"calls {name}")

    def _node(self, tensor: Tensor) -> fx.Node:
        if memory_key(tensor) not in self._memories:
            fills_memory = tensor.nbytes == tensor.untyped_storage().nbytes()
            is_whole = fills_memory and tensor.is_contiguous()
            self._add_input(tensor.detach() if is_whole else whole_memory(tensor))
        if (layout := _layout(tensor)) not in self._nodes:
            first, dtype = self._memories[memory_key(tensor)]
            if dtype != tensor.dtype:
                self.refuse("holds views of one tensor in several dtypes")
            view = (first, list(tensor.shape), list(tensor.stride()), tensor.storage_offset())
            self._nodes[layout] = self._graph.call_function(aten.as_strided.default, view)
        return self._nodes[layout]

    def _add_input(self, tensor: Tensor) -> None:
        graph, last = self._graph, self._last_input
        with graph.inserting_after(last) if last else graph.inserting_before():
            self._last_input = graph.placeholder(f"input_{len(self.inputs)}")
        self.inputs.append(tensor)
        self._name(tensor, self._last_input)

    def _name(self, result: Any, node: fx.Node) -> None:
        """Note that `node` gives `result`, which is a tensor or a list of them."""
        if isinstance(result, Tensor):
            self._memories.setdefault(memory_key(result), (node, result.dtype))
            self._nodes.setdefault(_layout(result), node)
        elif isinstance(result, list | tuple):
            for place, part in enumerate(result):
                self._name(part, self._graph.call_function(getitem, (node, place)))


class _NoExits(TorchFunctionMode):
    """Refuses two ways to move values that are not operators, which a recording would not see."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        makes_tensor = getattr(function, "__name__", "") in ("tensor", "as_tensor", "new_tensor")
        if makes_tensor and tensors_in([part for part in args if isinstance(part, list | tuple)]):
            self.recording.refuse("gives torch.tensor a list of tensors, in place of torch.stack")
        if function == Tensor.data.__set__:  # type: ignore[attr-defined]
            self.recording.refuse("assigns to .data, where copy_ would write in place")
        return function(*args, **kwargs or {})


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return memory_key(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


@contextmanager
def _as_if_compiling() -> Iterator[None]:
    """Have PyTorch and TorchRL take the paths that read no values, as they do under a compiler."""
    session: Any
    if hasattr(torch.compiler, "_compile_session_context"):
        session = torch.compiler._compile_session_context()
    else:  # PyTorch 2.11
        session = mock.patch.object(torch.compiler, "_is_compiling_flag", True)
    unvalidated = mock.patch.object(Distribution, "_validate_args", False)
    with session, unvalidated, warnings.catch_warnings(action="ignore"):  # a plain call gives them
        yield
