"""TorchRL's Trainer, counting updates on a fixed dataset in place of collected frames."""

import itertools
import logging
import math
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Protocol

from tensordict import TensorDict, TensorDictBase
from torchrl.data import ReplayBuffer
from torchrl.record.loggers import Logger
from torchrl.trainers import Trainer

from offbeat.components.compiling.allocator import LEAN, USUAL, set_allocator
from offbeat.components.data.batches import Batches
from offbeat.components.data.replay import ReplayBatches
from offbeat.components.errors import DataError, NonFiniteError, SettingError, StopRequested
from offbeat.components.policies.policy import SavablePolicy
from offbeat.components.progress import progress_bar
from offbeat.components.training.capture import CapturedStepper
from offbeat.components.training.checkpoints import Checkpoints
from offbeat.components.training.metric_means import MetricMeans
from offbeat.components.training.metrics import MetricLog, check_logger
from offbeat.components.training.random_state import RandomState
from offbeat.components.training.run_folder import RunFolder
from offbeat.components.training.signals import PatientStop
from offbeat.components.training.stepper import PhasedStepper

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Intervals:
    """Updates between logs, evaluations and checkpoints. Each also follows the last update.

    Example:
        >>> Intervals(log=100)
        Intervals(log=100, evaluation=50000, checkpoint=10000)
    """

    log: int = 1_000
    evaluation: int = 50_000
    checkpoint: int = 10_000


class BatchSource(Protocol):
    """Such as `Batches`. If it has a dictionary `metrics`, that is logged too."""

    def sample(self) -> TensorDictBase: ...
    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any, /) -> Any: ...


class _Ticks:
    """Stands in for a collector. One empty frame is one update."""

    init_random_frames = 0

    def __iter__(self) -> Iterator[TensorDictBase]:
        return itertools.repeat(TensorDict(batch_size=[1]))

    def shutdown(self) -> None:
        pass


class OfflineTrainer(Trainer):
    """Makes exactly `updates` updates. With a `folder`, it logs, saves and resumes there.

    TorchRL's hooks work as usual, and what `register_module` registers is checkpointed.

    Args:
        batches: `Batches`, `ImaginedBatches`, or any TorchRL replay buffer with a batch size.
        policy: is scored by `evaluation`, and saved in the folder at each checkpoint.
        watch: such as `Health`, is given each log's metrics, the update and whether it is the last.
        logger: `csv`; or `tensorboard`, `wandb` or any TorchRL `Logger` beside it.
        config: the settings that wandb shows.
        capture: on a GPU, replay each update as one CUDA graph. The loss must be compiled, have
            fixed shapes and read no value on the host, and what is stepped must keep its state in
            tensors. Hooks do not see a batch from `Batches`.

    Example:
        >>> trainer = OfflineTrainer(
        ...     stepper, Batches(dataset[:]), updates=5000,
        ...     policy=policy, evaluation=Evaluation("hopper-medium-v2"),
        ... )  # doctest: +SKIP
        >>> trainer.train()["eval/score"]  # doctest: +SKIP
    """

    def __init__(
        self,
        stepper: PhasedStepper,
        batches: BatchSource | ReplayBuffer,
        *,
        updates: int,
        policy: SavablePolicy | None = None,
        evaluation: Callable[[Any], Mapping[str, float]] | None = None,
        watch: Callable[[Mapping[str, float], int, bool], None] | None = None,
        every: Intervals = Intervals(),
        folder: RunFolder | None = None,
        logger: str | Logger = "csv",
        config: Mapping[str, Any] | None = None,
        progress: bool = True,
        capture: bool = False,
    ) -> None:
        check_logger(logger)
        if min(updates, every.log, every.evaluation, every.checkpoint) < 1:
            raise SettingError("The number of updates and every interval must be at least 1.")
        if evaluation and policy is None:
            raise SettingError("An evaluation needs a policy.")
        if folder and policy is not None and not isinstance(policy, SavablePolicy):
            raise SettingError("Only a Policy or a RecurrentPolicy can be saved in a folder.")
        device = next(stepper.loss.parameters()).device
        if isinstance(batches, ReplayBuffer):
            batches = ReplayBatches(batches, device=device)
        drawn_inside = batches if capture and isinstance(batches, Batches) else None
        super().__init__(
            collector=_Ticks(),
            total_frames=updates,
            frame_skip=1,
            optim_steps_per_batch=1,
            loss_module=stepper.loss,
            optimization_stepper=CapturedStepper(stepper, drawn_inside) if capture else stepper,
            progress_bar=False,
            auto_log_optim_steps=False,
        )
        self.policy, self.evaluation, self.every, self.folder = policy, evaluation, every, folder
        self.latest: dict[str, float] = {}
        self._log_kind, self._config, self._show_progress = logger, config or {}, progress
        self._batches, self._averages, self._watch = batches, MetricMeans(), watch
        self._checkpoints: Checkpoints | None = None
        self._metric_log: MetricLog | None = None
        self._saved, self._traced = 0, stepper.traced
        self.register_module("batches", batches)
        self.register_module("averages", self._averages)
        self.register_module("rng", RandomState(device))
        if drawn_inside is None:
            self.register_op("process_optim_batch", lambda _: batches.sample())
        self.register_op("post_optim_complete_log", lambda _, metrics: self._averages.add(metrics))
        if isinstance(batches, ReplayBatches):
            self.register_op("post_optim", batches.after_update)
        self.register_op("post_steps", self._after_update)

    @property
    def updates(self) -> int:
        """How many have been made."""
        return int(self.collected_frames)

    @property
    def saved_updates(self) -> int:
        """How many the last checkpoint holds."""
        return self._saved

    def train(self) -> dict[str, float]:
        """Train to the end, and return the last value of every metric."""
        with ExitStack() as stack:
            if self.folder:
                self._resume(self.folder)
            path = self.folder.path if self.folder else None
            first_step = self.updates + 1 if self.updates else 0
            self._metric_log = MetricLog(path, self._log_kind, first_step, self._config)
            stack.callback(self._metric_log.close)
            stack.callback(self._free_memory, USUAL)
            if self.updates == self.total_frames:
                self.latest |= self._evaluate()
            else:
                if self.updates == 0:
                    self._report(self._evaluate())
                self._run_until_done_or_stopped()
        return self.latest

    def _resume(self, folder: RunFolder) -> None:
        self._checkpoints = Checkpoints(folder.checkpoints, self._modules)
        self._saved = self.collected_frames = self._optim_count = self._checkpoints.restore()
        if self.updates == 0 and folder.has_trained:
            raise DataError(
                f"{folder.path} has a policy and no checkpoint to go on from. Training anew would "
                "overwrite it, so choose another run_dir."
            )
        if self.updates > self.total_frames:
            raise SettingError(
                f"{folder.path} already has {self.updates} updates, more than "
                f"train.updates={self.total_frames}. Raise that, or choose another run_dir."
            )
        if self.updates < self.total_frames:
            self._batches.state_dict()  # batches that cannot be saved fail now, and not hours later
            folder.reopen()
        if self.updates:
            log.info("Resuming from update %d", self.updates)
            if self.policy is not None:  # the run may have died between the two files
                folder.save_policy(self.policy, self.updates)

    def _run_until_done_or_stopped(self) -> None:
        self._clock = (time.perf_counter(), self.updates)
        self._first_update = self.updates + 1
        self._bar = self._progress_bar()
        on_signal = PatientStop(on_request=lambda name: self.request_stop(f"received {name}"))
        with self._bar, on_signal as stop:
            try:
                super().train()
            except RuntimeError:
                if not stop.requested:  # Ctrl-C also kills a compiler that is at work
                    raise
        if stop.requested:
            message = f"Stopped by {stop.signal_name} at update {self.updates}."
            if self.folder:
                message += f" The same command goes on from update {self._saved}."
            raise StopRequested(message, signal.Signals[stop.signal_name])

    def _progress_bar(self) -> Any:
        total, show = self.total_frames, self._show_progress
        return progress_bar("Training", "update", total, done=self.updates, show=show)

    def _after_update(self) -> None:
        if self.updates == self._first_update:
            self._bar.unpause()  # the first update compiles, and says nothing of the time left
        self._bar.update()
        every, is_last = self.every, self.updates == self.total_frames
        logs, evaluates, saves = (
            is_last or self.updates % interval == 0
            for interval in (every.log, every.evaluation, every.checkpoint)
        )
        if logs or evaluates or saves or self._stop_training:
            try:
                self._check_finite()
                metrics = self._training_metrics() if logs else {}
                if logs and self._watch:
                    self._watch(metrics, self.updates, is_last)
                self._report(metrics | (self._evaluate() if evaluates else {}))
                if saves or self._stop_training:
                    self._save()
            except NonFiniteError as error:
                kept = f" The checkpoint of update {self._saved} is kept." if self._saved else ""
                raise NonFiniteError(
                    f"Stopped at update {self.updates}. {error}{kept} Lower the learning rates, "
                    "or check the scale of the data."
                ) from None

    def _save_trainer_at_boundary(self, *, force_save: bool = False) -> None:
        """Catch a stop that was requested after `_after_update` had looked."""
        if force_save and self._saved != self.updates:
            self._save()

    def _check_finite(self) -> None:
        if bad := [
            name for name, mean in self._averages.means().items() if not math.isfinite(mean)
        ]:
            raise NonFiniteError(f"These are no longer finite: {', '.join(bad)}.")

    def _training_metrics(self) -> dict[str, float]:
        metrics = {f"train/{name}": mean for name, mean in self._averages.means().items()}
        self._averages.reset()
        (then, updates_then), self._clock = self._clock, (time.perf_counter(), self.updates)
        speed = (self.updates - updates_then) / (self._clock[0] - then)
        return metrics | getattr(self._batches, "metrics", {}) | {"time/updates_per_second": speed}

    def _evaluate(self) -> dict[str, float]:
        metrics = self.evaluation(self.policy) if self.evaluation else {}
        if metrics:
            shown = ", ".join(f"{name} {value:.5g}" for name, value in metrics.items())
            log.info("Update %d: %s", self.updates, shown)
        return {f"eval/{name}": value for name, value in metrics.items()}

    def _report(self, metrics: Mapping[str, float]) -> None:
        self.latest |= metrics
        if self._metric_log and metrics:
            self._metric_log.log(metrics, self.updates)

    def _log(self, log_pbar: bool = False, **metrics: Any) -> None:
        """Average what logging hooks return. The parent would keep every value for ever."""
        self._averages.add(metrics)

    def _free_memory(self, allocator: dict[int, int]) -> None:
        """Return what the updates' graph has kept for reuse."""
        if self._traced.is_in_use:
            set_allocator(allocator)

    def _save(self) -> None:
        if self.folder and self._checkpoints:
            self._free_memory(LEAN)
            self._checkpoints.save(self.updates)
            self._saved = self.updates
            if self.policy is not None:
                self.folder.save_policy(self.policy, self.updates)
