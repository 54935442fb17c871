"""What a run says of itself: its `result.json`, kept true to its policy and its evaluation."""

import logging
import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from offbeat.components.envs.guard import SimulatorError
from offbeat.components.envs.tasks import find_task
from offbeat.components.errors import DataError
from offbeat.components.policies.policy import POLICY_FILE, SavablePolicy
from offbeat.components.runs import stored_runs
from offbeat.components.runs.identity import identity
from offbeat.components.runs.result import Result
from offbeat.components.runs.run import Run
from offbeat.components.runs.settings import nested
from offbeat.components.runs.stored_runs import CONTEXT_FILE, first_whole_policy
from offbeat.components.runs.user_code import simulator_sha256
from offbeat.components.training.evaluation import Evaluation
from offbeat.components.training.health import HEALTH_FILE, Health, divergence_of
from offbeat.components.training.run_folder import RunFolder
from offbeat.components.training.seeds import stream_seed

LIBRARIES = ("offbeat", "torch", "torchrl", "tensordict", "gymnasium", "mujoco", "numpy")

log = logging.getLogger(__name__)


class ResultFile:
    """Writes a run's `result.json`, `context.json` and `config.yaml`."""

    def __init__(self, run: Run) -> None:
        self.settings, self.folder, self.hardware = run.algorithm, run.folder, run.hardware
        self.problem = run.problem
        self._simulator_fault = run.problem.simulator_fault

    def finish(
        self, metrics: Mapping[str, float], health: Health, extras: dict[str, Any]
    ) -> dict[str, Any]:
        """Write and return the result of a run that has made all its updates."""
        # If the simulator has failed, the last metrics are an earlier policy's.
        evaluated = {name.removeprefix("eval/"): value for name, value in metrics.items()}
        scores = _scores({} if self._unscored else evaluated, self.evaluation())
        result = self._result(self.settings.train.updates, scores, health, health.divergence)
        self.folder.write_result(result := result | extras)
        return result

    def if_finished(self) -> Result | None:
        """Return a finished run's result, once its policy and its score are as the result says."""
        folder, result = self.folder, self.folder.result_if_whole()
        if not result or result["updates"] != self.settings.train.updates:
            return None
        if (policy := self._last_policy(result["updates"])) is None:
            return None  # the last checkpoint gives it back
        can_grow = "train.updates" in self.settings.operational()
        log.info(
            "This run has finished.%s", " Raise train.updates to extend it." if can_grow else ""
        )
        policy.divergence = divergence_of(folder)
        result |= {"diverged": bool(policy.divergence), "divergence": policy.divergence}
        self._score_again_if_stale(result, policy)
        if not _is_whole(folder):
            self.write_config()
        if folder.read_if_whole(HEALTH_FILE) is None:  # the result has what it warned of
            (folder.path / HEALTH_FILE).unlink(missing_ok=True)
        return Result(folder.path, result)

    def _last_policy(self, updates: int) -> SavablePolicy | None:
        """Load the run's policy, restoring it from its snapshot if it is gone or damaged."""
        file = self.folder.path / POLICY_FILE
        if policy := first_whole_policy([file]):
            return policy
        if policy := first_whole_policy([self.folder.snapshot(updates)]):
            log.warning("%s was missing or damaged, and is restored from its snapshot.", file)
            policy.save(file)
        return policy

    def _score_again_if_stale(self, result: dict[str, Any], policy: SavablePolicy) -> None:
        """Update `result` and the folder if the command asks for another evaluation than it has."""
        evaluation, context = self.evaluation(), self._context()
        if evaluation is None:
            if before := result["evaluation"]:
                log.info("Its return is from %(episodes)d episodes of %(task)s.", before)
            return
        scoring = {key: context[key] for key in ("simulator", "code_sha256")}
        if all(result.get(key) == now for key, now in scoring.items()) and (
            result["evaluation"] == asdict(evaluation)
        ):
            return
        log.info("Scoring it anew, on %d episodes of %s.", evaluation.episodes, evaluation.task)
        if not (metrics := self.score(policy, evaluation)):
            return
        result |= scoring | _scores(metrics, evaluation) | {"unscored": None}
        policy.task = evaluation.task
        policy.save(self.folder.path / POLICY_FILE)
        self.write_config()
        self.folder.write_result(result)

    def mark_stopped(self, saved_updates: int, divergence: str, health: Health) -> None:
        """Record, in its result and its policy, that NaN or infinity stopped the run."""
        if policy := first_whole_policy([self.folder.path / POLICY_FILE]):
            policy.divergence = divergence
            policy.save(self.folder.path / POLICY_FILE)
        result = self._result(saved_updates, _scores({}, self.evaluation()), health, divergence)
        self.folder.write_result(result | {"stopped": True})

    def evaluation(self) -> Evaluation | None:
        settings, problem = self.settings, self.problem
        if not (settings.eval.episodes and problem.scored_on) or self._unscored:
            return None
        episodes, seed = settings.eval.episodes, stream_seed(settings.seed, "evaluation")
        return Evaluation(problem.scored_on, episodes, seed, problem.longest_episode)

    def score(self, policy: SavablePolicy, evaluation: Evaluation) -> dict[str, float]:
        """Return an evaluation's metrics, or none once the data's own simulator has failed."""
        if self._unscored:
            return {}
        try:
            return evaluation(policy)
        except SimulatorError as error:
            if self.settings.eval.env or evaluation.task != self.problem.dataset.source.task:
                raise  # the user chose this simulator
            log.warning("%s The run goes on without this simulator, and is not scored.", error)
            self._simulator_fault = str(error)
            return {}

    @property
    def _unscored(self) -> str | None:
        """Why the run is not scored, if that is the fault of the data's own simulator."""
        return None if self.settings.eval.env else self._simulator_fault

    def write_config(self) -> None:
        """Write the resolved settings, and the part of the result that is known from the start."""
        stored_runs.write_config(self.folder.path, nested(self.settings))
        self.folder.write(CONTEXT_FILE, self._context())

    def _result(
        self, updates: int, scores: dict[str, Any], health: Health, divergence: str | None
    ) -> dict[str, Any]:
        verdict = {
            "diverged": divergence is not None,
            "divergence": divergence,
            "stopped": False,
            "warnings": list(health.warnings.values()),
            "unscored": self._unscored,
        }
        return {"updates": updates} | scores | verdict | self._context()

    def _context(self) -> dict[str, Any]:
        """Return the part of the result that is known from the start."""
        source, scored_on = self.problem.dataset.source, self.problem.scored_on
        return identity(self.settings) | {
            "seed": self.settings.seed,
            "task": self.problem.task,
            "simulator": scored_on and find_task(scored_on).simulator,
            "code_sha256": simulator_sha256(self.settings.eval.env or self.settings.data.name),
            "dataset": {
                "name": source.name,
                "sha256": source.sha256,
                "kind": source.kind,
                "replica": source.kind == "replica",
                "replica_of": source.task if source.kind == "replica" else None,
                "description": str(source),
                "transitions": len(self.problem.dataset),
                "longest_episode": self.problem.longest_episode,
                "rows_dropped": self.problem.dataset.rows_dropped,
            },
            "hardware": asdict(self.hardware) | {"device": str(self.hardware.device)},
            "versions": {"python": platform.python_version()}
            | {name: version(name) for name in LIBRARIES},
        }


def _scores(metrics: Mapping[str, float], evaluation: Evaluation | None) -> dict[str, Any]:
    """Return the part of a result that an evaluation gives."""
    figures = {name: metrics.get(name) for name in ("return", "return_std", "score")}
    return figures | {"evaluation": evaluation and asdict(evaluation)}


def _is_whole(folder: RunFolder) -> bool:
    """Return whether the files that `write_config` writes are there and can be read."""
    with suppress(DataError):
        return bool(stored_runs.stored_config(folder.path) and folder.read(CONTEXT_FILE))
    return False
