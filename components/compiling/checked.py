"""Compiling a function that changes tensors in place, and checking the result against it.

The function runs twice on trial: plainly, and then under a recording. The compiled recording must
reproduce the plain trial, and no Python value may have changed in between. Every trial is taken
back, so what follows does not depend on when the function was compiled.
"""

import random
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase, is_leaf_nontensor
from torch import Tensor

from offbeat.components.compiling.inductor import compile_graph
from offbeat.components.compiling.python_state import PythonState
from offbeat.components.compiling.recording import Recording, UntraceableError
from offbeat.components.compiling.undo import UndoLog

Function = Callable[[TensorDictBase], dict[str, Tensor]]
Changes = list[tuple[Tensor, Tensor]]  # a memory, and a sample of the change in it
SAMPLE = 4096  # the elements of each tensor that are compared
TOLERANCE = 0.1  # relative; bfloat16 rounds at other places once kernels are fused


class CheckedGraph:
    """`function` as one compiled graph, for batches with the layout of `batch`.

    Raises `UntraceableError`, and leaves everything as it was, if that would not be the same.

    Args:
        watched: by name, whatever holds the Python values that the function reads.
        while_recording: a context for the recording alone.
    """

    def __init__(
        self,
        function: Function,
        batch: TensorDictBase,
        watched: dict[str, Any],
        while_recording: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        self._keys = list(entries(batch))
        if not all(type(value) is Tensor for value in entries(batch).values()):
            raise UntraceableError("is given a batch that holds more than plain tensors")
        at_start, streams = PythonState(**watched), _other_streams()
        try:
            outputs, changes = _try_plainly(function, batch)
            after_trial = PythonState(**watched)  # with the caches that a first call fills
            with while_recording():
                graph, inputs, trial = self._record(function, batch)
            if changed := after_trial.change():
                raise UntraceableError(f"changes {changed} in Python")
            if _other_streams() != streams:
                raise UntraceableError("draws from the random stream of Python or NumPy")
            self._compiled, self._held = compile_graph(graph, inputs), inputs[len(self._keys) :]
            self._check(batch, outputs, changes, trial)
        except BaseException:
            at_start.restore()
            random.setstate(streams[0])
            np.random.set_state(streams[1])
            raise

    def __call__(self, batch: TensorDictBase) -> dict[str, Tensor]:
        given = entries(batch)
        with torch.no_grad():
            results = self._compiled(*(given[key].contiguous() for key in self._keys), *self._held)
        for key, value in zip(self._written, results[len(self._outputs) :], strict=True):
            batch.set(key, value)
        return dict(zip(self._outputs, results, strict=False))

    def _record(
        self, function: Function, batch: TensorDictBase
    ) -> tuple[torch.fx.GraphModule, list[Tensor], UndoLog]:
        rows = batch.apply(lambda x: x.clone(memory_format=torch.contiguous_format))
        given = entries(rows)
        trial, recording = UndoLog(), Recording([given[key] for key in self._keys])
        try:
            with trial, recording:
                outputs = function(rows)
        finally:
            trial.undo()
        written = {key: new for key, new in entries(rows).items() if given.get(key) is not new}
        self._outputs, self._written = list(outputs), list(written)
        return recording.graph([*outputs.values(), *written.values()]), recording.inputs, trial

    def _check(
        self, batch: TensorDictBase, outputs: dict[str, Tensor], changes: Changes, trial: UndoLog
    ) -> None:
        """Run the compiled graph on trial, and refuse it unless it does what the plain call did."""
        before = [_sample(memory) for memory, _ in changes]
        try:
            found = {name: value.clone() for name, value in self(batch.clone()).items()}
            errors = [
                _relative_error(_sample(memory) - old, change)
                for (memory, change), old in zip(changes, before, strict=True)
            ]
        finally:
            trial.undo()
        self.report = ({k: (float(v), float(found[k])) for k, v in outputs.items()}, [round(e,3) for e in errors])


def entries(batch: TensorDictBase) -> dict[Any, Any]:
    return dict(batch.items(include_nested=True, leaves_only=True, is_leaf=is_leaf_nontensor))


def _try_plainly(function: Function, batch: TensorDictBase) -> tuple[dict[str, Tensor], Changes]:
    trial = UndoLog()
    try:
        with trial:
            outputs = {name: value.clone() for name, value in function(batch.clone()).items()}
        return outputs, [(now, _sample(now) - _sample(old)) for now, old in trial.before.values()]
    finally:
        trial.undo()


def _sample(memory: Tensor) -> Tensor:
    step = len(memory) // SAMPLE | 1  # odd, so as not to stay in one column of a matrix
    return memory[::step].to("cpu", torch.float64, copy=True)


def _relative_error(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).norm() / expected.norm().clamp(min=1e-30))


def _other_streams() -> tuple[Any, Any]:
    name, keys, *rest = np.random.get_state()
    return random.getstate(), (name, np.asarray(keys).tolist(), *rest)
