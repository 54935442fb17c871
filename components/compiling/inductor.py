"""Compiling a recorded graph with Inductor, once for each process and for each machine."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress

import platformdirs
import torch
from torch import Tensor, fx
from torch._inductor.runtime.cache_dir_utils import default_cache_dir

from offbeat.components.compiling.hoisting import HoistSmallTensors
from offbeat.components.compiling.products import float32_products

Compiled = Callable[..., Sequence[Tensor]]
CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"
OPTIONS = {
    "fallback_random": True,  # PyTorch's own random kernels, so that only the rounding changes
    "size_asserts": False,  # `graph_key` has the layouts
    "cpp.vec_isa_ok": True,  # any compiler that builds PyTorch's headers knows AVX-512
}
if torch.__version__ < "2.13":  # these passes would change the order of random draws
    OPTIONS |= {"reorder_for_locality": False, "reorder_for_peak_memory": False}

_compiled: dict[str, Compiled] = {}


def keep_compiled_code() -> None:
    """Move PyTorch's cache out of the temporary folder, unless the user has chosen a place.

    Each kind of processor has a folder of its own, as the nodes of a cluster share one home.
    """
    if os.environ.get(CACHE_VARIABLE, default_cache_dir()) == default_cache_dir():
        processor = hashlib.sha256(str(sorted(torch.cpu.get_capabilities().items())).encode())
        folder = platformdirs.user_cache_path("offbeat") / "compiled" / processor.hexdigest()[:12]
        with suppress(OSError):  # a home that cannot be written to
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            os.environ[CACHE_VARIABLE] = str(folder)


def graph_key(graph: fx.GraphModule, inputs: Sequence[Tensor]) -> str:
    """Return a hash that two graphs share if the same compiled code serves both."""
    layouts = [(x.shape, x.stride(), x.dtype, x.device) for x in inputs]
    return hashlib.sha256(f"{graph.code}{layouts}{torch.get_num_threads()}".encode()).hexdigest()


def compile_graph(graph: fx.GraphModule, inputs: Sequence[Tensor]) -> Compiled:
    """Return `graph` as compiled code, for inputs of exactly these layouts."""
    if (key := graph_key(graph, inputs)) not in _compiled:
        _compiled[key] = _compile(graph, inputs)
    return _compiled[key]


def _compile(graph: fx.GraphModule, inputs: Sequence[Tensor]) -> Compiled:
    keep_compiled_code()
    options = OPTIONS | {"post_grad_custom_post_pass": HoistSmallTensors()}
    with torch.no_grad(), float32_products("none"):
        return torch._inductor.standalone_compile(
            graph,
            list(inputs),
            dynamic_shapes="from_example_inputs",
            options={"config_patches": options},
        )
