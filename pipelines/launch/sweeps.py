"""What a job needs in order to run well under Hydra's launchers, which do all the scheduling."""

import io
import logging
import math
import os
import shlex
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO, TypeVar

from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from hydra_plugins.hydra_submitit_launcher.config import LocalQueueConf, SlurmQueueConf
from omegaconf import II, DictConfig, OmegaConf

from offbeat.components.errors import StopRequested

HOUR, YEAR = 60, 365 * 24 * 60  # in minutes

Outcome = TypeVar("Outcome")

log = logging.getLogger("offbeat.pipelines")


@dataclass
class LocalQueue(LocalQueueConf):
    """The settings of `submitit_local`, with the shell commands to run before each job."""

    setup: list[str] = field(default=II("local_setup:"))


def register_launchers() -> None:
    """Give submitit's launchers defaults that suit training.

    As they come, they end a job after one hour, Slurm's never requeues it, and the local one hides
    every GPU.
    """
    OmegaConf.register_new_resolver("local_setup", _local_setup, replace=True)
    OmegaConf.register_new_resolver("default_unless", _default_unless, replace=True)
    launchers = {
        "submitit_local": LocalQueue(timeout_min=YEAR),
        "submitit_slurm": SlurmQueueConf(
            timeout_min=4 * HOUR,
            max_num_timeout=100,
            cpus_per_task=II("default_unless:4,cpus_per_gpu"),
            mem_gb=II("default_unless:16,mem,mem_per_cpu,mem_per_gpu"),
        ),
    }
    for name, defaults in launchers.items():
        ConfigStore.instance().store(name, defaults, group="hydra/launcher")
    if optuna := ConfigStore.instance().repo["hydra"]["sweeper"].get("optuna.yaml"):
        optuna.node.direction = "maximize"  # it is a score, and Optuna's default is a loss


def is_optimizing(hydra: Any) -> bool:
    """Return whether a sweeper such as Optuna's chooses the jobs by what they return."""
    return hydra.mode == RunMode.MULTIRUN and not hydra.sweeper._target_.endswith("BasicSweeper")


def _default_unless(default: int, *rivals: str, _parent_: DictConfig) -> int | None:
    """Return `default`, unless the user has set an option that Slurm refuses beside it."""
    additional = {str(name).replace("-", "_") for name in _parent_.additional_parameters}
    is_set = any(name in additional or _parent_.get(name) is not None for name in rivals)
    return None if is_set else default


def _local_setup(*, _parent_: DictConfig) -> list[str]:
    """Return commands that show a local job this process's GPUs, unless `gpus_per_node` is set."""
    if _parent_.gpus_per_node is not None:
        return []
    # submitit finds a job by its shell's process id. With no trap, the job may replace the shell.
    keep_shell = "trap : EXIT"
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [keep_shell, "unset CUDA_VISIBLE_DEVICES"]
    return [keep_shell, f"export CUDA_VISIBLE_DEVICES={shlex.quote(visible)}"]


class Announce(Callback):
    """Hydra's own log is off, and submitit's jobs show nothing on the terminal."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        launcher, options = _launcher(config.hydra), config.hydra.launcher
        # Hydra turns a callback's exception into a warning, and goes on.
        if launcher == "SlurmLauncher" and not shutil.which("srun"):
            sys.exit("Error: this machine has no Slurm (no srun). Use hydra/launcher=joblib here.")
        if options.get("n_jobs") == 0:
            sys.exit("Error: hydra.launcher.n_jobs must be 1 or more, or -1 for every CPU.")
        if folder := options.get("submitit_folder"):
            lasting = " They go on if you stop waiting for them." * (launcher == "SlurmLauncher")
            log.info("The jobs log into %s.%s", folder.removesuffix("/%j"), lasting)
        elif launcher == "JoblibLauncher":
            # joblib ends its workers on an exception, and leaves them behind on a bare signal.
            signal.signal(signal.SIGTERM, _stop_workers)

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        best = Path(config.hydra.sweep.dir, "optimization_results.yaml")
        if is_optimizing(config.hydra) and best.is_file():
            print(f"The best trial, from {best}:\n{best.read_text()}", end="")


@dataclass(frozen=True)
class Sweep:
    """What the launching process knows. It travels to each job, which Hydra tells only its own."""

    overrides: list[str]
    process: int = field(default_factory=os.getpid)

    @cached_property
    def threads(self) -> int:
        """The launching process's number of threads. Help and a mistyped key never ask for it."""
        import torch

        return torch.get_num_threads()

    def __getstate__(self) -> dict[str, Any]:
        """Count the threads before the sweep travels, since a launcher limits its workers'."""
        return vars(self) | {"threads": self.threads}

    def axes(self) -> dict[str, int]:
        """Return how many values each swept key takes. An interval has one for each trial."""
        hydra = HydraConfig.get()
        if hydra.mode != RunMode.MULTIRUN:
            return {}
        in_preset = [f"{key}={value}" for key, value in (hydra.sweeper.get("params") or {}).items()]
        parser = OverridesParser.create(GlobalHydra.instance().config_loader())  # for glob()
        parsed = parser.parse_overrides([*in_preset, *self.overrides])
        last = {override.key_or_group: override for override in parsed}
        return {
            key: len(list(override.sweep_string_iterator()))
            if override.is_discrete_sweep()
            else hydra.sweeper.get("n_trials", 1)
            for key, override in last.items()
            if override.is_sweep_override()
        }

    def run(self, job: Callable[[], Outcome]) -> Outcome:
        """Call a job with the threads and the signal handling that suit its launcher."""
        import torch
        from joblib import effective_n_jobs

        hydra, jobs = HydraConfig.get(), math.prod(self.axes().values())
        launcher = None if os.getpid() == self.process else _launcher(hydra)
        if is_optimizing(hydra):
            jobs = hydra.sweeper.get("n_jobs", jobs)
        if launcher == "JoblibLauncher":
            at_once = min(jobs, effective_n_jobs(hydra.launcher.n_jobs))
            torch.set_num_threads(self._share_of_threads(at_once))
            threading.Thread(target=self._end_with_launcher, daemon=True).start()
            with _labelled(f"job {hydra.job.num}"):
                return job()
        if launcher in ("LocalLauncher", "SlurmLauncher"):
            if threads := hydra.launcher.cpus_per_task or hydra.launcher.get("cpus_per_gpu"):
                torch.set_num_threads(threads)
            elif launcher == "LocalLauncher":  # which starts every job at once
                torch.set_num_threads(self._share_of_threads(jobs))
            return _save_before_requeuing(job)
        return job()

    def _share_of_threads(self, jobs: int) -> int:
        return max(1, self.threads // jobs)

    def _end_with_launcher(self) -> None:
        """After `kill -9`, a worker that went on would keep its folder from the next sweep."""
        while os.getppid() == self.process:
            time.sleep(0.5)
        os._exit(1)


def _launcher(hydra: Any) -> str:
    return str(hydra.launcher._target_).rpartition(".")[2]


def _stop_workers(number: int, frame: Any) -> None:
    raise StopRequested("Stopped by SIGTERM. The same command goes on.", number)


def _save_before_requeuing(job: Callable[[], Outcome]) -> Outcome:
    """On SIGUSR2, submitit requeues and exits at once. Let the trainer save first.

    Slurm's SIGTERM may mean pre-emption or `scancel`. The trainer saves, and then, as submitit
    expects, the job goes on until the next signal decides.
    """
    from torchrl.checkpoint import StopOnSignal

    requeue: Any = signal.getsignal(signal.SIGUSR2)
    pending = threading.Event()

    def save_first(number: int, frame: Any) -> None:
        pending.set()
        trainer = signal.getsignal(signal.SIGTERM)
        if isinstance(trainer, StopOnSignal):
            trainer(signal.SIGTERM, frame)
        else:
            requeue(number, frame)

    signal.signal(signal.SIGUSR2, save_first)
    while True:
        try:
            return job()
        except StopRequested as stop:
            if stop.signal_number != signal.SIGTERM:
                raise
            log.info("%s", stop)
        if pending.is_set():
            requeue(signal.SIGUSR2, None)


class _Labelled(io.TextIOBase):
    """Whole lines under a job's name. A progress bar becomes an occasional line."""

    def __init__(self, stream: TextIO, name: str) -> None:
        self.stream, self.name = stream, name

    def write(self, text: str) -> int:
        for line in filter(str.strip, text.splitlines()):
            self.stream.write(f"[{self.name}] {line.rstrip()}\n")
        return len(text)


@contextmanager
def _labelled(name: str) -> Iterator[None]:
    stream: Any = _Labelled(sys.stderr, name)
    with redirect_stderr(stream):
        yield
