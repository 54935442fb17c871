"""Capture a function as one CUDA graph, and replay it."""

import gc
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from tensordict import TensorDictBase

WARM_UP = 4  # calls before capture, in which code compiles and optimisers create their state

Function = Callable[[TensorDictBase], TensorDictBase]

logger = logging.getLogger(__name__)


class CudaGraphFunction:
    """A wrapper that captures `function` as a CUDA graph after a warm-up, and then replays it.

    The function must have fixed shapes, keep its state in tensors that it changes in place, and
    read no value on the host. Each call overwrites the previous call's output. On any device but a
    GPU, the function is simply called.

    Args:
        generators: the random generators that the function uses, besides the device's default one.
        on_failure: undoes the Python side effects of a failed capture. Calls then run with no
            graph.
    """

    def __init__(
        self,
        function: Function,
        device: torch.device,
        generators: Sequence[torch.Generator] = (),
        on_failure: Callable[[], None] = lambda: None,
    ) -> None:
        self.function, self.device = function, device
        self._generators, self._on_failure = generators, on_failure
        self._calls, self._recorder = 0, recorder_for(device)
        self._replay: Callable[[], None] | None = None

    def __call__(self, inputs: TensorDictBase) -> TensorDictBase:
        if self._recorder is None:
            return self.function(inputs)
        self._calls += 1
        if self._calls == WARM_UP + 1:
            self._record(self._recorder, inputs)
        if self._replay is None:
            with self._recorder.aside():
                return self.function(inputs)
        for key, static_input in self._inputs.items(include_nested=True, leaves_only=True):
            static_input.copy_(inputs[key])
        self._replay()
        return self._outputs

    def _record(self, recorder: "Recorder", inputs: TensorDictBase) -> None:
        self._inputs = inputs.clone()
        try:
            with recorder.recording(self._generators) as replay:
                self._outputs = self.function(self._inputs.copy())
        except RuntimeError as error:
            self._on_failure()
            cause = error.__context__ or error
            logger.warning("Running with no CUDA graph, which is slower: %s", cause)
        else:
            self._replay = replay


class Recorder:
    """A recorder of one CUDA graph, with a dedicated stream.

    Destroying a graph frees its stream's cuBLAS workspace, so no two graphs may share a stream.
    """

    def __init__(self, device: torch.device) -> None:
        gc.collect()  # PyTorch reuses streams, so dead graphs must be freed first
        self.device, self._stream = device, torch.cuda.Stream(device)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Run the block on the recorder's stream, where code must warm up before its capture."""
        main = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(main)
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            yield
        main.wait_stream(self._stream)

    @contextmanager
    def recording(self, generators: Sequence[torch.Generator]) -> Iterator[Callable[[], None]]:
        """Capture the block's kernels without running them. Yield a function that replays them."""
        was_collecting = gc.isenabled()
        gc.disable()  # freeing another graph would invalidate this capture
        try:
            with self.aside():
                graph = _new_graph(generators)
                try:
                    with torch.cuda.graph(graph, stream=self._stream):
                        yield graph.replay
                except RuntimeError:
                    if torch.__version__ < "2.12":
                        _release_generators(generators)
                    raise
        finally:
            if was_collecting:
                gc.enable()


def _new_graph(generators: Sequence[torch.Generator]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    if torch.__version__ < "2.14":  # later versions find the generators by themselves
        for generator in generators:
            graph.register_generator_state(generator)
    return graph


def _release_generators(generators: Sequence[torch.Generator]) -> None:
    """Record an empty graph, so that `generators` and the default one can draw again.

    In PyTorch 2.11, a generator leaves capture mode only when a capture succeeds. After a
    failed one, every draw outside a graph raises an error.
    """
    graph = _new_graph(generators)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")
        graph.capture_begin()
        graph.capture_end()


def recorder_for(device: torch.device) -> Recorder | None:
    """Return a `Recorder` for a GPU, and None for any other device."""
    return Recorder(device) if device.type == "cuda" else None
