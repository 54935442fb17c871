"""Any actor as plain data: a list of tensor operations, which loads without the actor's code.

`torch.export` records the operations. A stored list may name only those in `OPERATIONS`, so loading
one computes with tensors and does nothing else.
"""

import io
import logging
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from functools import cache, reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from offbeat.components.errors import SettingError

# PyTorch's own names, each also in its in-place form.
OPERATIONS = frozenset(
    """
    abs add addcmul addmm alias amax amin arange argmax argmin asinh atan atan2 atanh baddbmm
    batch_norm bitwise_and bitwise_not bitwise_or bmm broadcast_tensors broadcast_to cat ceil celu
    chunk clamp clamp_max clamp_min clip clone concat constant_pad_nd contiguous conv1d conv2d copy
    cos cosh cumprod cumsum detach div dropout einsum elu embedding empty empty_like eq erf exp
    expand expand_as expm1 fill flatten flip floor full full_like gather ge gelu glu group_norm gt
    hardsigmoid hardswish hardtanh index index_select isfinite isnan layer_norm le leaky_relu lerp
    lift_fresh_copy linalg_norm linalg_vector_norm linear linspace log log1p log_sigmoid log_softmax
    logical_and logical_not logical_or logsumexp lt masked_fill matmul max maximum mean min minimum
    mish mm movedim mT mul multinomial nan_to_num narrow ne neg new_full new_ones new_zeros norm
    normal numpy_T one_hot ones ones_like pad permute pow prelu prod rand rand_like randn randn_like
    reciprocal relu relu6 remainder repeat repeat_interleave reshape rms_norm roll round rsqrt rsub
    scalar_tensor scaled_dot_product_attention select selu sigmoid sign silu sin sinh slice softmax
    softplus sort split split_with_sizes sqrt square squeeze stack std sub sum sym_size t
    take_along_dim tan tanh to _to_copy topk transpose type_as unbind unflatten uniform unsqueeze
    var view view_as where zeros zeros_like dot mv norm_except_dim vdot _weight_norm
    """.split()  # noqa: SIM905
)
ON_SIZES = {name: getattr(operator, name) for name in ("getitem", "add", "sub", "mul", "floordiv")}
CONSTANT_TYPES = (torch.dtype, torch.layout, torch.memory_format)

Graph = dict[str, Any]  # JSON: `steps`, each an operation with its arguments, and the `output`


class TracedNetwork(nn.Module):
    """Runs recorded operations on stored tensors.

    Args:
        graphs: `"mean"` gives the deterministic action. `"sample"` draws one, if the actor could.
    """

    def __init__(self, graphs: dict[str, Graph], tensors: Sequence[Tensor]) -> None:
        super().__init__()
        self.graphs = graphs
        for index, tensor in enumerate(tensors):
            self.register_buffer(f"tensor_{index}", tensor)
        for step in (step for graph in graphs.values() for step in graph["steps"]):
            _operation(step["operation"])

    def act(self, observation: Tensor, deterministic: bool) -> Tensor:
        if not deterministic and "sample" not in self.graphs:
            raise SettingError("This policy was stored with its deterministic action alone.")
        graph = self.graphs["mean" if deterministic else "sample"]
        values = [observation.reshape(-1, observation.shape[-1])]
        for step in graph["steps"]:
            keywords = {name: self._decode(value, values) for name, value in step["named"].items()}
            arguments = self._decode(step["arguments"], values)
            values.append(_operation(step["operation"])(*arguments, **keywords))
        action: Tensor = self._decode(graph["output"], values)
        return action.reshape(*observation.shape[:-1], action.shape[-1])

    def _decode(self, argument: Any, values: list[Any]) -> Any:
        match argument:
            case {"value": index}:
                return values[index]
            case {"tensor": index}:
                return self._buffers[f"tensor_{index}"]
            case {"constant": "device"}:
                return values[0].device
            case {"constant": "float32"}:  # follows `load_policy(dtype=)`
                return values[0].dtype
            case {"constant": name} if isinstance(vars(torch).get(name), CONSTANT_TYPES):
                return getattr(torch, name)
            case list():
                return [self._decode(item, values) for item in argument]
        return argument


class Recording:
    """The operations of a module from observations [B, S] to actions, and its tensors' names."""

    def __init__(self) -> None:
        self.graphs: dict[str, Graph] = {}
        self._sources: list[str | Tensor] = []  # a parameter's or a buffer's name, or a constant

    def add(self, name: str, module: nn.Module, observations: Tensor) -> None:
        """Record a call of `module` as the graph `name`. Raises if it cannot be."""
        with torch.no_grad(), _quietly_and_unvalidated():
            shapes = [{0: torch.export.Dim("batch")}]
            program = torch.export.export(module, (observations,), dynamic_shapes=shapes)
        program.graph.eliminate_dead_code()
        references: dict[str, Any] = {}
        for spec in program.graph_signature.input_specs:
            references[spec.arg.name] = (
                {"value": 0}
                if spec.target is None
                else self._tensor(spec.target, program.constants)
            )
        steps: list[dict[str, Any]] = []
        for node in program.graph.nodes:
            if node.op == "call_function" and "_assert" not in str(node.target):
                steps.append(_step(node, references))
                references[node.name] = {"value": len(steps)}
        output = _encode(program.graph.output_node().args[0], references)[0]
        self.graphs[name] = {"steps": steps, "output": output}

    def network(self, module: nn.Module) -> TracedNetwork:
        """Return the recorded operations with copies of the present weights of `module`."""
        tensors: list[Any] = [
            reduce(getattr, source.split("."), module) if isinstance(source, str) else source
            for source in self._sources
        ]
        return TracedNetwork(self.graphs, [own.detach().clone().contiguous() for own in tensors])

    def _tensor(self, name: str, constants: dict[str, Any]) -> dict[str, int]:
        known = [source if isinstance(source, str) else None for source in self._sources]
        if name in known:
            return {"tensor": known.index(name)}
        self._sources.append(constants.get(name, name))
        return {"tensor": len(self._sources) - 1}


@contextmanager
def _quietly_and_unvalidated() -> Iterator[None]:
    """Hide the tracer's dumps, and keep distributions from branching on their arguments' values."""
    validates = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
        Distribution.set_default_validate_args(validates)


def _step(node: torch.fx.Node, references: dict[str, Any]) -> dict[str, Any]:
    is_on_sizes = node.target in ON_SIZES.values()
    name = getattr(node.target, "__name__", "") if is_on_sizes else str(node.target)
    _operation(name)
    return {
        "operation": name,
        "arguments": _encode(node.args, references),
        "named": {key: _encode(value, references) for key, value in node.kwargs.items()},
    }


def _encode(argument: Any, references: dict[str, Any]) -> Any:
    if isinstance(argument, torch.fx.Node):
        return references[argument.name]
    if isinstance(argument, list | tuple):
        return [_encode(item, references) for item in argument]
    if isinstance(argument, torch.device):
        return {"constant": "device"}
    if isinstance(argument, CONSTANT_TYPES):
        return {"constant": str(argument).removeprefix("torch.")}
    return argument


@cache
def _operation(name: str) -> Callable[..., Any]:
    """Return the function for a name such as `aten.linear.default`, if a file may use it."""
    if name in ON_SIZES:
        return ON_SIZES[name]
    namespace, _, rest = name.partition(".")
    operation, _, overload = rest.partition(".")
    if namespace == "aten" and operation.removesuffix("_") in OPERATIONS:
        overloads = getattr(torch.ops.aten, operation, None)
        if overloads is not None and overload in overloads.overloads():
            return getattr(overloads, overload)
    raise ValueError(f"a policy file cannot hold the operation {name}")
