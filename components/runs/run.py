"""What every pipeline does around its own loss: data, folder, trainer and result."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import torch
from tensordict import TensorDictBase

from offbeat.components import (
    Batches,
    Hardware,
    Health,
    Intervals,
    OfflineDataset,
    OfflineTrainer,
    PhasedStepper,
    RunFolder,
    Scalers,
)
from offbeat.components.envs.spaces import Spaces
from offbeat.components.errors import NonFiniteError
from offbeat.components.free_memory import require_memory
from offbeat.components.policies.policy import POLICY_FILE, SavablePolicy
from offbeat.components.training.metrics import check_logger
from offbeat.components.training.seeds import stream_seed
from offbeat.components.training.trainer import BatchSource
from offbeat.components.runs import resuming
from offbeat.pipelines.launch.origin import Command
from offbeat.components.runs.problem import Problem
from offbeat.components.runs.results import Results, first_whole_policy
from offbeat.components.runs.settings import RunSettings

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
    def results(self) -> Results:
        return Results(self.settings, self.folder, self.hardware, self.problem)

    @property
    def intervals(self) -> Intervals:
        settings = self.settings
        return Intervals(settings.log.every, settings.eval.every, settings.checkpoint.every)

    def require_memory(self, model_bytes: int, fix: str) -> None:
        """Refuse a run whose model and two working copies of the data would not fit."""
        needed = model_bytes + 2 * self.dataset[:].bytes()
        require_memory(needed, self.hardware.free_memory(), what="This run", fix=fix)

    def scalers(self, *, may_terminate: bool = False) -> Scalers:
        """Return the units of the run's own policy if it has one, and otherwise the data's."""
        snapshots = sorted(self.folder.snapshots.glob("policy-*.safetensors"), reverse=True)
        if policy := first_whole_policy([self.folder.path / POLICY_FILE, *snapshots]):
            return policy.scalers
        return self.problem.scalers(may_terminate=may_terminate)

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
        settings, results = self.settings, self.results
        evaluation = results.evaluation()
        probed: dict[str, float] = {}
        policy.divergence = health.divergence

        def watch(metrics: Mapping[str, float], updates: int, is_last: bool) -> None:
            health(metrics, updates, is_last)
            policy.divergence = health.divergence

        def measure(policy: SavablePolicy) -> dict[str, float]:
            probed.update(probe(policy) if evaluation and probe else {})
            return evaluation(policy) | probed if evaluation else {}

        trainer = OfflineTrainer(
            stepper,
            batches,
            updates=settings.train.updates,
            policy=policy,
            evaluation=measure,
            watch=watch,
            every=self.intervals,
            folder=self.folder,
            logger=settings.logger,
            config=asdict(settings),
            capture=capture and self.hardware.captures,
        )
        trainer.register_op("setup", results.write_config)
        try:
            metrics = trainer.train()
        except NonFiniteError as error:
            results.mark_stopped(trainer.saved_updates, str(error), health)
            raise
        return results.finish(metrics, health, {"probe": probed} if probe else {})


@contextmanager
def start(
    settings: RunSettings,
    command: Command,
    dataset: OfflineDataset | None = None,
    inputs: Mapping[str, str] | None = None,
    *,
    may_terminate: bool = False,
) -> Iterator[Experiment]:
    """Load the data, find and take the run's folder, and seed the networks' random stream.

    A run that has begun changes `settings` to those that it began with.

    Args:
        inputs: stand in for settings that name a file, by that file's content.
        may_terminate: episodes can, even if no logged one did.
    """
    check_logger(settings.logger)
    problem, inputs = Problem.load(settings.data, settings.eval.env, dataset), dict(inputs or {})
    path = resuming.find_run(
        settings, command, resuming.affecting_learning(settings, problem) | inputs
    )
    settings.run_dir, began = str(path), {}
    if resuming.has_begun(path):
        began = RunFolder(path).settings()
        kept = resuming.keep_settings(settings, command, ["data.path", "data.name", *inputs])
        if any(key.startswith("data.") for key in kept):
            problem = Problem.load(settings.data, settings.eval.env, dataset)
        resuming.keep_unlinked_identity(problem.dataset, began)
    problem.report()
    if began:  # it cannot answer them without starting again
        for question in problem.questions(may_terminate=may_terminate):
            log.warning(
                "Warning: %s This run goes on as it began. An answer starts a new one.", question
            )
    else:
        problem.refuse_open_questions(may_terminate=may_terminate)
    torch.compiler.reset()  # a sweep's earlier jobs would use up the limit on recompiling
    hardware = resuming.choose_hardware(settings, began.get("precision"))
    with RunFolder(path) as folder:
        bound = resuming.affecting_learning(settings, problem) | inputs
        bound |= {"device": hardware.device.type, "precision": hardware.precision}
        folder.bind(bound, may_change=resuming.MAY_CHANGE, command=asdict(command))
        log.info("Run: %s (%s; threads: %d)", folder.path, hardware, torch.get_num_threads())
        if hardware.compile:
            log.info("The first update compiles, which takes a minute or two if nothing is cached.")
        torch.manual_seed(stream_seed(settings.seed, "learning"))
        yield Experiment(settings, folder, hardware, problem, bound)
