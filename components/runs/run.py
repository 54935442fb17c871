"""What `Algorithm.build` is given."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import torch
from tensordict import TensorDictBase

from offbeat.components.data.batches import Batches
from offbeat.components.data.dataset import OfflineDataset
from offbeat.components.free_memory import require_memory
from offbeat.components.policies.scalers import Scalers
from offbeat.components.runs.algorithm import Algorithm
from offbeat.components.runs.problem import Problem
from offbeat.components.training.hardware import Hardware
from offbeat.components.training.run_folder import RunFolder
from offbeat.components.training.seeds import stream_seed


class Run:
    """One run of an algorithm: its sizes, device, units, data and folder. `train` makes it.

    Attributes:
        observation_size, action_size: of one step's vectors.
        device: where the networks belong.
        hardware: also whether to `compile`, and the `hidden_dtype` of the chosen precision.
        scalers: between the user's units and the networks', on the CPU.
        folder: the run's own. `folder.path` is for whatever else an algorithm keeps.
        notes: lines for the summary that a command prints at its end.

    Example:
        >>> def build(self, run):
        ...     network = torch.nn.Linear(run.observation_size, run.action_size, device=run.device)
        ...     batches = run.batches()
    """

    def __init__(
        self,
        algorithm: Algorithm,
        folder: RunFolder,
        hardware: Hardware,
        scalers: Scalers,
        problem: Problem | Callable[[], Problem],
    ) -> None:
        """`problem` is a function under `load_agent`, which reads the data only if `build` does."""
        self.algorithm, self.folder, self.hardware, self.scalers = (
            algorithm,
            folder,
            hardware,
            scalers,
        )
        self.observation_size = len(scalers.observation_mean)
        self.action_size = len(scalers.action_low)
        self.device: torch.device = hardware.device
        self.notes: list[str] = []
        self.is_training, self._problem = isinstance(problem, Problem), problem

    @cached_property
    def problem(self) -> Problem:
        """The dataset with its simulator and limits."""
        return self._problem if isinstance(self._problem, Problem) else self._problem()

    @property
    def dataset(self) -> OfflineDataset:
        """The data in the user's units, as a TorchRL replay buffer."""
        return self.problem.dataset

    @cached_property
    def transitions(self) -> TensorDictBase:
        """Every logged step in order, on the CPU and in the networks' units."""
        return self.scalers(self.dataset[:])

    def batches(
        self, transitions: TensorDictBase | None = None, batch_size: int | None = None
    ) -> Any:
        """Return uniform `Batches` on the run's device, from a random stream of their own.

        Args:
            transitions: `run.transitions` by default. Pass a copy to add or change entries.
            batch_size: `train.batch_size` by default.
        """

        def make() -> Batches:
            return Batches(
                self.transitions if transitions is None else transitions,
                batch_size or self.algorithm.train.batch_size,
                seed=stream_seed(self.algorithm.seed, "batches"),
                device=self.device,
            )

        return make() if self.is_training else _OnFirstUse(make)

    def require_memory(self, model_bytes: int, fix: str) -> None:
        """Refuse a run whose model and two working copies of the data would not fit."""
        if self.is_training:
            needed = model_bytes + 2 * self.dataset[:].bytes()
            require_memory(needed, self.hardware.free_memory(), what="This run", fix=fix)


class _OnFirstUse:
    """Stands in for batches, and makes them when they are first used."""

    def __init__(self, make: Callable[[], Batches]) -> None:
        self._make = cache(make)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._make(), name)
