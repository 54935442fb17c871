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
from torch.optim import Adam
from torchrl.envs import exploration_type

from offbeat.components.compiling.allocator import KEEPING, LEAN, USUAL, set_allocator
from offbeat.components.compiling.checked import CheckedGraph, UnsettledError, entries
from offbeat.components.compiling.python_state import PythonState
from offbeat.components.compiling.recording import UntraceableError
from offbeat.components.training.optimizer import WindowedAdam

Due = tuple[int, ...]  # the indices of the phases that an update runs
CHECKS = 2  # a graph's first updates, which are compared with plain ones
MAX_VARIANTS = 3  # of one graph, compiled because Python changed a value between updates
MAX_CHANGES_IN_A_ROW = 5  # of values that a graph may hold, each of which means a new recording
ODD_BATCHES = 100  # of another shape, before a run says that they are slow

log = logging.getLogger(__name__)


class TracedUpdate:
    """Makes updates through compiled graphs, one for each set of phases that are due together.

    Whether an update goes through a graph depends only on what `state_dict` holds, so a resumed
    run rounds as an uninterrupted one does.

    Args:
        optimizers: Adam's learning rates are inputs of the graphs, and may change freely.
        watched: by name, whatever holds the Python values that an update reads.

    Attributes:
        obstacle: why the updates cannot be traced, once that is known.
    """

    _graphs: dict[Any, CheckedGraph]
    _python_state: PythonState | None  # as it was when the last of them was checked
    _rates: list["_Rate"]
    _unsettled_in_a_row: int  # plain updates that each set something up in Python

    def __init__(
        self,
        update: Callable[[Due, TensorDictBase], dict[str, Tensor]],
        optimizers: Sequence[torch.optim.Optimizer],
        watched: dict[str, Any],
    ) -> None:
        self._update, self._watched = update, watched
        self._optimizers = list(dict.fromkeys(optimizers))
        self.load_state_dict({})

    def __call__(self, due: Due, batch: TensorDictBase) -> dict[str, Tensor] | None:
        """Make an update and return its metrics, or return None if it must be made step by step."""
        if self.obstacle or not self._has_usual_layout(batch):
            return None
        try:
            graph = self._graph(due, batch)
        except UnsettledError as error:
            self._forget()
            self._unsettled_in_a_row += 1
            if self._unsettled_in_a_row > MAX_CHANGES_IN_A_ROW:
                self._give_up(f"it {error}")
        except UntraceableError as error:
            self._give_up(f"it {error}")
        except Exception as error:  # a user's code meets the compiler; a true fault recurs plainly
            log.debug("Tracing failed.", exc_info=True)
            self._give_up(f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
        else:
            self._unsettled_in_a_row = 0
            set_allocator(KEEPING)
            return graph(batch)
        set_allocator(USUAL)
        return None

    @property
    def is_in_use(self) -> bool:
        return bool(self._graphs)

    def state_dict(self) -> dict[str, Any]:
        variants = {kind: list(keys) for kind, keys in self._variants.items()}
        return {"obstacle": self.obstacle, "variants": variants, "layout": self._layout}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.obstacle: str | None = None
        self._variants = {kind: list(keys) for kind, keys in state.get("variants", {}).items()}
        self._layout: str | None = state.get("layout")
        self._usual_batches = self._odd_batches = 0
        self._changes_in_a_row = self._unsettled_in_a_row = 0
        self._forget()  # an optimiser that loads its state replaces its tensors
        if state.get("obstacle"):
            self._give_up(state["obstacle"])

    def _graph(self, due: Due, batch: TensorDictBase) -> CheckedGraph:
        """Return a graph that is true to Python's present values, and compile it if need be."""
        with self._rates_as_tensors():
            changed = self._python_state.change() if self._python_state else None
        self._changes_in_a_row = self._changes_in_a_row + 1 if changed else 0
        if changed:
            self._forget()
        modes = (exploration_type(), torch.is_autocast_enabled(), torch.is_autocast_enabled("cpu"))
        graph = self._graphs.get((due, modes))
        if graph is None or graph.checks < CHECKS:
            self._rates = self._rates or [_Rate(group) for group in self._groups_with_rates()]
            set_allocator(LEAN)
            graph = graph or self._new_graph(due, batch, changed)
            graph.check(batch)
            self._graphs[due, modes] = graph
            with self._rates_as_tensors():
                self._python_state = PythonState(**self._watched)
        return graph

    def _new_graph(self, due: Due, batch: TensorDictBase, changed: str | None) -> CheckedGraph:
        update = partial(self._update, due)
        graph = CheckedGraph(update, batch, self._watched, self._fusable_optimizers)
        kind = f"phases {due}, PyTorch {torch.__version__}, {torch.get_num_threads()} threads"
        if graph.key not in (variants := self._variants.setdefault(kind, [])):
            variants.append(graph.key)
        if len(variants) > MAX_VARIANTS or self._changes_in_a_row > MAX_CHANGES_IN_A_ROW:
            raise UntraceableError(f"can read {changed or 'a value'}, which Python keeps changing")
        return graph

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

    def _forget(self) -> None:
        self._graphs, self._python_state, self._rates = {}, None, []

    def _give_up(self, obstacle: str) -> None:
        self.obstacle = obstacle
        self._forget()
        log.warning("The update runs step by step, which is slower than one graph: %s.", obstacle)

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]

    def _groups_with_rates(self) -> list[dict[str, Any]]:
        """Return the groups whose learning rate is a number, and could as well be a tensor."""
        adams = [own for own in self._optimizers if isinstance(own, Adam | WindowedAdam)]
        groups = [group for adam in adams for group in adam.param_groups]
        return [group for group in groups if group["params"] and isinstance(group["lr"], float)]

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
