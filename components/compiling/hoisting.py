"""A compiler pass that computes small tensors once, outside the loops that broadcast them.

Inductor would repeat Adam's βᵗ for every 16 weights, and a window's indices for every 16 units.
"""

import hashlib
from pathlib import Path

import torch
from torch import Tensor, fx
from torch._inductor.custom_graph_pass import CustomGraphPass

aten = torch.ops.aten
RESHAPES = (aten.view.default, aten.reshape.default, aten.unsqueeze.default)
REUSE = 32  # a value that is read so many times is worth storing


class HoistSmallTensors(CustomGraphPass):
    def __call__(self, graph: fx.Graph) -> None:
        for node in [node for node in graph.nodes if _loops_over_its_output(node)]:
            for small in node.all_input_nodes:
                source = _behind_views(small)
                if _is_elementwise(source) and _size(source) * REUSE <= _size(node):
                    _store(graph, source)

    def uuid(self) -> bytes:
        """Tell Inductor's cache which version of the pass this is."""
        return hashlib.sha256(Path(__file__).read_bytes()).digest()


def _store(graph: fx.Graph, node: fx.Node) -> None:
    """Have `node` read through `as_strided`, for which Inductor must put it in memory."""
    value = node.meta["val"]
    if value.is_contiguous():
        with graph.inserting_after(node):
            view = graph.call_function(aten.as_strided.default, (node, value.shape, value.stride()))
        view.meta["val"] = value
        node.replace_all_uses_with(view, lambda user: user is not view and _only_reads(user))


def _only_reads(node: fx.Node) -> bool:
    return _loops_over_its_output(node) or node.target in RESHAPES


def _loops_over_its_output(node: fx.Node) -> bool:
    return _is_elementwise(node) or node.target in (aten.index.Tensor, aten.expand.default)


def _is_elementwise(node: fx.Node) -> bool:
    is_cast = node.target is torch.ops.prims.convert_element_type.default
    return is_cast or torch.Tag.pointwise in getattr(node.target, "tags", ())


def _behind_views(node: fx.Node) -> fx.Node:
    while node.target in RESHAPES:
        node = node.all_input_nodes[0]
    return node


def _size(node: fx.Node) -> int:
    value = node.meta.get("val")
    return value.numel() if isinstance(value, Tensor) else 0
