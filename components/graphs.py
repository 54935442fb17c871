"""Replaying a function as one CUDA graph."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from tensordict import TensorDictBase

WARM_UP = 3  # real calls, in which things are compiled and optimisers make their state

Function = Callable[[TensorDictBase], TensorDictBase]

logger = logging.getLogger(__name__)


class Replayed:
    """`function`, which after a few calls is launched as one graph, with no Python in it.

    Its shapes must be fixed, its state must be in tensors that it changes in place, and it must not
    read a value on the host. A call's output is overwritten by the next.

    Args:
        generators: those that it draws from, besides the device's default one.
        on_failure: undoes what the Python of a failed recording did. Calls then go on plainly.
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
        self._calls = 0
        self._replay: Callable[[], None] | None = None

    def __call__(self, inputs: TensorDictBase) -> TensorDictBase:
        self._calls += 1
        if self._calls == WARM_UP + 1:
            self._record(inputs)
        if self._replay is None:
            with side_stream(self.device):
                return self.function(inputs)
        for key, held in self._inputs.items(include_nested=True, leaves_only=True):
            held.copy_(inputs[key])
        self._replay()
        return self._outputs

    def _record(self, inputs: TensorDictBase) -> None:
        self._inputs = inputs.clone()
        try:
            with recording(self.device, self._generators) as replay:
                self._outputs = self.function(self._inputs.copy())
        except RuntimeError as error:
            self._on_failure()
            logger.warning("Running with no CUDA graph, which is slower: %s", error)
        else:
            self._replay = replay


@contextmanager
def side_stream(device: torch.device) -> Iterator[None]:
    """What is to be recorded must first run on a stream other than the default one."""
    main, side = torch.cuda.current_stream(device), _side_stream(device)
    side.wait_stream(main)
    with torch.cuda.stream(side):
        yield
    main.wait_stream(side)


@contextmanager
def recording(
    device: torch.device, generators: Sequence[torch.Generator]
) -> Iterator[Callable[[], None]]:
    """The block's kernels are not run. What this yields runs them, any number of times."""
    with torch.cuda.device(device):
        graph = torch.cuda.CUDAGraph()
        for generator in generators:
            graph.register_generator_state(generator)
        with torch.cuda.graph(graph, stream=_side_stream(device)):
            yield graph.replay


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
