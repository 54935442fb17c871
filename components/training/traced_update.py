"""A whole update as one compiled graph: losses, gradients, optimisers and targets."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import exploration_type

from offbeat.components.compiling.checked import CheckedGraph, entries
from offbeat.components.compiling.python_state import PythonState
from offbeat.components.compiling.recording import UntraceableError

Due = tuple[int, ...]  # the indices of the phases that an update runs
MAX_CHANGES = 3  # of Python values between updates, each of which compiles anew
ODD_BATCHES = 100  # of another shape, before a run says that they are slow

log = logging.getLogger(__name__)


class TracedUpdate:
    """Makes updates through compiled graphs, one for each set of phases that are due together.

    Whether an update goes through a graph depends only on what `state_dict` holds, so a resumed
    run rounds as an uninterrupted one does.

    Args:
        optimizers: their learning rates are inputs of the graphs, and may change freely.
        watched: by name, whatever holds the Python values that an update reads.

    Attributes:
        obstacle: why the updates cannot be traced, once that is known.
    """

    def __init__(
        self,
        update: Callable[[Due, TensorDictBase], dict[str, Tensor]],
        optimizers: Sequence[torch.optim.Optimizer],
        watched: dict[str, Any],
    ) -> None:
        self._update, self._optimizers, self._watched = update, optimizers, watched
        self.load_state_dict({})

    def __call__(self, due: Due, batch: TensorDictBase) -> dict[str, Tensor] | None:
        """Make an update and return its metrics, or return None if it must be made step by step."""
        if self.obstacle or not self._has_usual_layout(batch):
            return None
        try:
            graph = self._graph(due, batch)
        except UntraceableError as error:
            self._give_up(f"it {error}")
        except Exception as error:  # a user's code meets the compiler; a true fault recurs plainly
            log.debug("Tracing failed.", exc_info=True)
            self._give_up(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
        else:
            return graph(batch)
        return None

    def state_dict(self) -> dict[str, Any]:
        changes = self._changes + bool(self._change())
        return {"obstacle": self.obstacle, "changes": changes, "layout": self._layout}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.obstacle: str | None = None
        self._changes: int = state.get("changes", 0)
        self._layout: str | None = state.get("layout")
        self._usual_batches = self._odd_batches = 0
        self._forget()  # an optimiser that loads its state replaces its tensors
        if state.get("obstacle"):
            self._give_up(state["obstacle"])

    def _graph(self, due: Due, batch: TensorDictBase) -> CheckedGraph:
        if changed := self._change():
            self._changes += 1
            self._forget()
        if self._changes > MAX_CHANGES:
            raise UntraceableError(f"can read {changed or 'a value'}, which Python keeps changing")
        key = (due, exploration_type(), torch.is_autocast_enabled(), torch.is_autocast_enabled("cpu"))
        if key not in self._graphs:
            if not self._graphs:
                self._rates = [_Rate(group) for group in self._groups() if _has_float_rate(group)]
            update = partial(self._update, due)
            self._graphs[key] = CheckedGraph(update, batch, self._watched, self._fusable_optimizers)
            with self._rates_as_tensors():
                self._python_state = PythonState(**self._watched)
        return self._graphs[key]

    def _has_usual_layout(self, batch: TensorDictBase) -> bool:
        """Only batches like the first are compiled for. An epoch's short last one is not."""
        parts = entries(batch).items()
        layout = str([(key, *x.shape, getattr(x, "dtype", None)) for key, x in parts])
        self._layout = self._layout or layout
        if layout == self._layout:
            self._usual_batches += 1
            return True
        self._odd_batches += 1
        if self._odd_batches == ODD_BATCHES > self._usual_batches:
            log.warning("Most batches differ in shape from the first, and run step by step.")
        return False

    def _change(self) -> str | None:
        with self._rates_as_tensors():
            return self._python_state.change() if self._python_state else None

    def _forget(self) -> None:
        self._graphs: dict[Any, CheckedGraph] = {}
        self._python_state: PythonState | None = None
        self._rates: list[_Rate] = []

    def _give_up(self, obstacle: str) -> None:
        self.obstacle = obstacle
        self._forget()
        log.warning("The update runs step by step, which is slower than one graph: %s.", obstacle)

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]

    @contextmanager
    def _rates_as_tensors(self) -> Iterator[None]:
        for rate in self._rates:
            rate.refresh()
            rate.group["lr"] = rate.tensor
        try:
            yield
        finally:
            for rate in self._rates:
                rate.group["lr"] = rate.value

    @contextmanager
    def _fusable_optimizers(self) -> Iterator[None]:
        """Have PyTorch's optimisers step in plain tensor operations, which the compiler fuses."""
        plain = {"fused": False, "foreach": False, "capturable": True}
        with self._rates_as_tensors(), ExitStack() as stack:
            for group in self._groups():
                options = {key: value for key, value in plain.items() if key in group}
                stack.enter_context(mock.patch.dict(group, options))
            yield


class _Rate:
    """A parameter group's learning rate, and the tensor in which a graph reads it."""

    def __init__(self, group: dict[str, Any]) -> None:
        self.group, self.value = group, group["lr"]
        self.tensor = torch.tensor(self.value, device=group["params"][0].device)

    def refresh(self) -> None:
        if self.group["lr"] is not self.value:
            self.value = self.group["lr"]
            self.tensor.fill_(self.value)


def _has_float_rate(group: dict[str, Any]) -> bool:
    return bool(group["params"]) and isinstance(group.get("lr"), float)
