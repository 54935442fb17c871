"""What every pipeline does around its own loss: data, folder, trainer and result."""

import logging
import math
import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import yaml
from tensordict import TensorDictBase

from offbeat.components import (
    Batches,
    Evaluation,
    Hardware,
    Health,
    Intervals,
    OfflineDataset,
    OfflineTrainer,
    PhasedStepper,
    RunFolder,
    Scalers,
    find_task,
)
from offbeat.components.data import MINARI
from offbeat.components.envs.spaces import Spaces
from offbeat.components.files import write_whole
from offbeat.components.memory import require_memory
from offbeat.components.modules.policy import SavablePolicy
from offbeat.components.training.metrics import check_logger
from offbeat.components.training.seeds import stream_seed
from offbeat.components.training.trainer import BatchSource
from offbeat.pipelines.problem import Problem
from offbeat.pipelines.settings import RunSettings, flatten
from offbeat.pipelines.user_code import simulator_sha256

CONTEXT_FILE = "context.json"
LIBRARIES = ("offbeat", "torch", "torchrl", "tensordict", "gymnasium", "mujoco", "numpy")

log = logging.getLogger("offbeat.pipelines")


@dataclass
class Experiment:
    settings: RunSettings
    folder: RunFolder
    hardware: Hardware
    problem: Problem
    bound: dict[str, Any]  # what affects learning

    @property
    def dataset(self) -> OfflineDataset:
        return self.problem.dataset

    @property
    def spaces(self) -> Spaces:
        return self.problem.spaces

    @property
    def intervals(self) -> Intervals:
        settings = self.settings
        return Intervals(settings.log.every, settings.eval.every, settings.checkpoint.every)

    def require_memory(self, model_bytes: int, fix: str) -> None:
        """Refuse a run whose model and two working copies of the data would not fit."""
        needed = model_bytes + 2 * self.dataset[:].bytes()
        require_memory(needed, self.hardware.free_memory(), what="This run", fix=fix)

    def batches(self, transitions: TensorDictBase) -> Batches:
        return Batches(
            transitions,
            self.settings.train.batch_size,
            seed=stream_seed(self.settings.seed, "batches"),
            device=self.hardware.device,
        )

    def health(
        self, scalers: Scalers, gamma: float, alpha: float, step_limit: float = math.inf
    ) -> Health:
        """`alpha` is the first temperature. No policy on [−1, 1] has more entropy than log 2."""
        extremes = torch.stack(self.dataset[:]["next", "reward"].aminmax())
        least, most = scalers.reward(extremes.to(scalers.reward_mean)).tolist()
        bonus = alpha * self.spaces.action_size * math.log(2)
        return Health((least, most), gamma, bonus=bonus, step_limit=step_limit, folder=self.folder)

    def train(
        self,
        stepper: PhasedStepper,
        batches: BatchSource,
        policy: SavablePolicy,
        health: Health,
        probe: Callable[[Any], dict[str, float]] | None = None,
        *,
        capture: bool = False,
    ) -> dict[str, Any]:
        """Train, or go on training, and return the content of `result.json`.

        `probe` measures more of the policy at each evaluation. `capture` says that an update has
        fixed shapes, so that a GPU may replay it as a graph.
        """
        settings, problem, evaluation = self.settings, self.problem, None
        if settings.eval.episodes and problem.scored_on:
            episodes, seed = settings.eval.episodes, stream_seed(settings.seed, "evaluation")
            evaluation = Evaluation(problem.scored_on, episodes, seed, problem.longest_episode)
        probed: dict[str, float] = {}

        def measure(policy: SavablePolicy) -> dict[str, float]:
            probed.update(probe(policy) if evaluation and probe else {})
            return evaluation(policy) | probed if evaluation else {}

        trainer = OfflineTrainer(
            stepper,
            batches,
            updates=settings.train.updates,
            policy=policy,
            evaluation=measure,
            watch=health,
            every=self.intervals,
            folder=self.folder,
            logger=settings.logger,
            config=asdict(settings),
            capture=capture and self.hardware.captures,
        )
        trainer.register_op("setup", self.write_config)
        result = self._result(trainer.train(), evaluation) | ({"probe": probed} if probe else {})
        result["warnings"] = list(health.warnings.values())
        self.folder.write_result(result)
        print(summary(result, self.folder.path))
        return result

    def report_if_finished(self) -> bool:
        result = self.folder.result()
        if not result or result["updates"] != self.settings.train.updates:
            return False
        can_grow = "train.updates" in self.settings.operational()
        log.info("This run has finished.%s", " Raise train.updates to extend it." * can_grow)
        print(summary(result, self.folder.path))
        return True

    def write_config(self) -> None:
        config = yaml.safe_dump(asdict(self.settings), sort_keys=False)
        write_whole(self.folder.path / "config.yaml", config)
        self.folder.write(CONTEXT_FILE, self._context())

    def _result(self, metrics: dict[str, float], evaluation: Evaluation | None) -> dict[str, Any]:
        return {
            "updates": self.settings.train.updates,
            "return": metrics.get("eval/return"),
            "return_std": metrics.get("eval/return_std"),
            "score": metrics.get("eval/score"),
            "evaluation": evaluation and asdict(evaluation),
        } | self._context()

    def _context(self) -> dict[str, Any]:
        """The part of the result that is known from the start."""
        source, scored_on = self.dataset.source, self.problem.scored_on
        return {
            "seed": self.settings.seed,
            "task": self.problem.task,
            "simulator": scored_on and find_task(scored_on).simulator,
            "code_sha256": simulator_sha256(self.settings.eval.env or self.settings.data.name),
            "dataset": {
                "name": source.name,
                "sha256": source.sha256,
                "kind": source.kind,
                "replica": source.kind == "replica",
                "description": str(source),
                "transitions": len(self.dataset),
                "longest_episode": self.problem.longest_episode,
                "rows_dropped": self.dataset.rows_dropped,
            },
            "hardware": asdict(self.hardware) | {"device": str(self.hardware.device)},
            "versions": {"python": platform.python_version()}
            | {name: version(name) for name in LIBRARIES},
        }


@contextmanager
def start(
    settings: RunSettings,
    dataset: OfflineDataset | None = None,
    inputs: Mapping[str, str] | None = None,
) -> Iterator[Experiment]:
    """Load the data, take the run's folder, and seed the networks' random stream.

    `inputs` stand in for settings that name a file, by that file's content.
    """
    check_logger(settings.logger)
    problem = Problem.load(settings.data, settings.eval.env, dataset)
    problem.report()
    torch.compiler.reset()  # a sweep's earlier jobs would use up the limit on recompiling
    hardware = Hardware.choose(settings.device, settings.precision, settings.compile)
    with RunFolder(str(settings.run_dir)) as folder:
        bound = _affecting_learning(settings, hardware, problem) | dict(inputs or {})
        folder.bind(bound)
        log.info("Run: %s (%s; threads: %d)", folder.path, hardware, torch.get_num_threads())
        if hardware.compile:
            log.info("The first update compiles, which takes a minute or two if nothing is cached.")
        torch.manual_seed(stream_seed(settings.seed, "learning"))
        yield Experiment(settings, folder, hardware, problem, bound)


def summary(result: dict[str, Any], folder: Path) -> str:
    figures = [f"{key} {result[key]:.1f}" for key in ("return", "score") if result[key] is not None]
    return (
        f"{result['updates']:,} updates on {result['dataset']['description']}: "
        f"{', '.join(figures) or 'not evaluated'}. The policy is in {folder}"
        + "\nThis run gave a warning, which result.json repeats."
        * bool(result.get("warnings"))
    )


def _affecting_learning(
    settings: RunSettings, hardware: Hardware, problem: Problem
) -> dict[str, Any]:
    """The data counts by its content, and `auto` by what it came to mean."""
    free = settings.operational()
    values = {key: value for key, value in flatten(settings).items() if key not in free}
    return values | {
        "data.path": f"data with SHA-256 {problem.dataset.source.fingerprint}",
        "data.name": MINARI if str(problem.task).startswith(MINARI) else problem.task,
        "device": hardware.device.type,
        "precision": hardware.precision,
    }
