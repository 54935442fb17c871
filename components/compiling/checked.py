"""Compiling a function that changes tensors in place, and checking the result against it.

The function is recorded on trial, during which no Python value may change. The compiled recording
must then reproduce a plain trial. Every trial is taken back, so what follows does not depend on
when the function was compiled.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase, is_leaf_nontensor
from torch import Tensor

from offbeat.components.compiling.inductor import compile_graph, graph_key
from offbeat.components.compiling.python_state import PythonState
from offbeat.components.compiling.recording import Recording, UntraceableError
from offbeat.components.compiling.undo import UndoLog

Function = Callable[[TensorDictBase], dict[str, Tensor]]
SAMPLE = 4096  # the elements of each tensor that are compared
TOLERANCE = 0.05  # of an output, since bfloat16 rounds at other places once kernels are fused
# Adam blows a gradient of pure rounding noise up to a full step, as for a bias before a batch norm.
NOISY_SHARE = 0.1


class UnsettledError(UntraceableError):
    """This call sets something up in Python, as an optimiser's first does. The next may not."""


class CheckedGraph:
    """`function` as one compiled graph, for batches with the layout of `batch`.

    Raises `UntraceableError`, and leaves everything as it was, if that would not be the same.

    Args:
        watched: by name, whatever holds the Python values that the function reads.
        while_recording: a context for the recording alone.

    Attributes:
        key: a hash of the graph.
        checks: how many batches it has been checked on.
    """

    def __init__(
        self,
        function: Function,
        batch: TensorDictBase,
        watched: dict[str, Any],
        while_recording: Callable[[], AbstractContextManager[Any]],
    ) -> None:
        self._function, self._watched, self._keys = function, watched, list(entries(batch))
        self.checks = 0
        if not all(type(value) is Tensor for value in entries(batch).values()):
            raise UntraceableError("is given a batch that holds more than plain tensors")
        with _restored_on_failure(watched) as values:
            effects = self._effects(batch)
            if changed := values.change():  # which is harmless if it only filled a cache
                with _unchanging(watched):
                    is_cache = self._effects(batch) == effects
                if not is_cache:
                    raise UnsettledError(f"changes {changed} in Python")
            with while_recording(), _unchanging(watched):
                graph, inputs = self._record(batch)
            self.key = graph_key(graph, inputs)
            self._compiled, self._held = compile_graph(graph, inputs), inputs[len(self._keys) :]

    def __call__(self, batch: TensorDictBase) -> dict[str, Tensor]:
        given = entries(batch)
        with torch.no_grad():
            results = self._compiled(*(given[key].contiguous() for key in self._keys), *self._held)
        for key, value in zip(self._written, results[len(self._outputs) :], strict=True):
            batch.set(key, value)
        return dict(zip(self._outputs, results, strict=False))

    def check(self, batch: TensorDictBase) -> None:
        """Raise `UntraceableError` unless the graph does with `batch` what the function does."""
        with _restored_on_failure(self._watched):
            with _trial() as trial:
                expected = {name: x.clone() for name, x in self._function(batch.clone()).items()}
                trial.save(self._changed_memories)
                plain, plain_streams = list(map(_sample, trial.memories)), trial.stream_states()
            before = list(map(_sample, trial.memories))
            try:
                found = {name: x.clone() for name, x in self(batch.clone()).items()}
                compiled, streams = list(map(_sample, trial.memories)), trial.stream_states()
            finally:
                trial.undo()
            if not all(map(torch.equal, streams, plain_streams)):
                raise UntraceableError("rewinds the random stream, as fork_rng and checkpoint do")
            _compare_outputs(found, expected)
            _compare_writes(before, compiled, plain)
        self.checks += 1

    def _effects(self, batch: TensorDictBase) -> tuple[list[int], list[bytes]]:
        """Return which memories a plain trial writes to, and its results, to compare exactly."""
        with _trial() as trial:
            outputs = self._function(batch.clone()).values()
            results = [_sample(x.detach().flatten()) for x in (*outputs, *trial.memories)]
            results += trial.stream_states()
        return [x.data_ptr() for x in trial.memories], [x.numpy().tobytes() for x in results]

    def _record(self, batch: TensorDictBase) -> tuple[torch.fx.GraphModule, list[Tensor]]:
        rows = batch.apply(lambda x: x.clone(memory_format=torch.contiguous_format))
        given = entries(rows)
        with _trial() as trial, Recording([given[key] for key in self._keys]) as recording:
            outputs = self._function(rows)
        written = {key: new for key, new in entries(rows).items() if given.get(key) is not new}
        self._outputs, self._written = list(outputs), list(written)
        self._changed_memories = trial.memories
        return recording.graph([*outputs.values(), *written.values()]), recording.inputs


def entries(batch: TensorDictBase) -> dict[Any, Any]:
    return dict(batch.items(include_nested=True, leaves_only=True, is_leaf=is_leaf_nontensor))


def _compare_outputs(found: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
    if found.keys() != expected.keys():
        raise UntraceableError("gives other outputs once it is compiled")
    for name, value in found.items():
        if not value.allclose(expected[name], TOLERANCE, TOLERANCE, equal_nan=True):
            raise UntraceableError(
                f"gives {name}={value:.4g} once it is compiled, and {expected[name]:.4g} plainly"
            )


def _compare_writes(before: list[Tensor], compiled: list[Tensor], plain: list[Tensor]) -> None:
    differing, is_frozen = 0, False
    for old, found, expected in zip(before, compiled, plain, strict=True):
        allowed = (expected - old).norm() / 2 + 1e-6 * old.norm()
        if (found - expected).norm() > allowed:
            differing += len(old)
            is_frozen |= found.equal(old) and bool((expected - old).abs().max() > 1e-6)
    if is_frozen or differing > NOISY_SHARE * sum(map(len, before)):
        raise UntraceableError("changes its weights or its state differently once it is compiled")


@contextmanager
def _trial() -> Iterator[UndoLog]:
    log = UndoLog()
    try:
        with log:
            yield log
    finally:
        log.undo()


@contextmanager
def _unchanging(watched: dict[str, Any]) -> Iterator[None]:
    values, streams = PythonState(**watched), _other_streams()
    yield
    if changed := values.change():
        raise UntraceableError(f"changes {changed} in Python")
    if _other_streams() != streams:
        raise UntraceableError("draws from the random stream of Python or NumPy")


@contextmanager
def _restored_on_failure(watched: dict[str, Any]) -> Iterator[PythonState]:
    values, streams = PythonState(**watched), _other_streams()
    try:
        yield values
    except BaseException:
        values.restore()
        random.setstate(streams[0])
        np.random.set_state(streams[1])
        raise


def _sample(memory: Tensor) -> Tensor:
    step = len(memory) // SAMPLE | 1  # odd, so as not to stay in one column of a matrix
    return memory[::step].to("cpu", torch.float64, copy=True)


def _other_streams() -> tuple[Any, Any]:
    name, keys, *rest = np.random.get_state()
    return random.getstate(), (name, np.asarray(keys).tolist(), *rest)
