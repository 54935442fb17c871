"""The base of algorithms that learn from imagined rollouts which go on from logged histories.

Methods import what needs PyTorch, so that a command can show and check the settings without it.
"""

from __future__ import annotations

import copy
import logging
import math
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from offbeat.components.files import sha256
from offbeat.components.runs.settings import section, setting
from offbeat.components.runs.user_code import import_function
from offbeat.components.runs.world_algorithm import Rounds, WorldAlgorithm

if TYPE_CHECKING:
    from torch import nn

    from offbeat.components.runs.run import Run
    from offbeat.components.world.calibration import Calibration
    from offbeat.components.world.ensemble import WorldEnsemble
    from offbeat.components.world.imagined_batches import ImaginedBatches

log = logging.getLogger(__name__)


@dataclass
class Rollouts(Rounds):
    """`Rounds`, and when a rollout ends.

    Example:
        >>> short = Rollouts(horizon=5, penalty=1.0)
    """

    quantile: float = setting(1.0, low=0, high=1)  # ζ, of the uncertainty on the data
    horizon: int | None = setting(None, low=1)  # a fixed length, in place of that threshold
    step_limit: int | None = setting(None, low=1)  # of an episode; by default, the task's
    termination: str | None = None  # a rule's name, FILE.py:FUNCTION or learned


@dataclass(kw_only=True)
class ModelBased(WorldAlgorithm):
    """An algorithm with NEUBAY's world ensemble and rollouts, and their settings.

    Example:
        >>> def build(self, run):
        ...     return Agent(actor, stepper, lambda: self.imagined_batches(run, actor, tapes=False))
    """

    rollouts: Rollouts = section(Rollouts)

    def check(self) -> None:
        super().check()
        if self.rollouts.termination:
            from offbeat.components.runs.termination_choice import check_choice

            check_choice(self.rollouts.termination, "rollouts.termination")

    def input_files(self) -> dict[str, str]:
        files, choice = super().input_files(), self.rollouts.termination
        if choice and ":" in choice:
            name, digest = choice.rpartition(":")[2], sha256(import_function(choice)[1])
            files["rollouts.termination"] = f"{name} in a file with SHA-256 {digest}"
        return files

    def may_terminate(self, task: str | None) -> bool:
        from offbeat.components.world.termination import termination_rule

        if choice := self.rollouts.termination:
            return choice != "never"
        return task is not None and termination_rule(task) is not None

    def imagined_batches(
        self, run: Run, actor: nn.Module, *, tapes: bool
    ) -> ImaginedBatches | None:
        """Fit or load the world model, and return batches of the actor's rollouts in it.

        Returns None under `world.only`, and under `load_agent`, which imports no termination rule.

        Args:
            tapes: whole episodes, for an agent with memory. False gives single transitions.
        """
        from offbeat.components.policies.policy_file import make_policy
        from offbeat.components.runs import termination_choice
        from offbeat.components.runs.episode_limit import histories_and_limit
        from offbeat.components.world.imagined_env import ImaginedEnv

        if not run.is_training:
            return None
        problem, rollouts = run.problem, self.rollouts
        # Fitting alone imagines nothing, so it needs no answer about an episode's length.
        horizon = 1 if self.world.only else rollouts.horizon
        logged, step_limit = histories_and_limit(run, rollouts.step_limit, horizon)
        self.require_room(run, step_limit)
        rule = termination_choice.choose_rule(problem, rollouts.termination)
        world = self.world_model(run)
        if self.world.only:
            return None
        calibration = self._calibrate(run, world)
        # The penalty is in scaled rewards for each mean uncertainty, which is 0 with one member.
        penalty = rollouts.penalty * run.scalers.reward_scale.item() / (calibration.mean or 1)
        env = ImaginedEnv(
            world,
            logged,
            problem.spaces.action_low,
            problem.spaces.action_high,
            step_limit=step_limit,
            cut_long=problem.is_benchmark and rollouts.step_limit is None,
            terminates=rule,
            terminal_reward=termination_choice.terminal_reward(problem),
            threshold=calibration.threshold if rollouts.horizon is None else math.inf,
            horizon=rollouts.horizon,
            penalty=penalty,
        )
        scalers = copy.deepcopy(run.scalers).to(run.device)
        explorer = make_policy(actor, scalers, deterministic=False)
        return self.batches_from(run, env, explorer, tapes=tapes)

    def _calibrate(self, run: Run, world: WorldEnsemble) -> Calibration:
        """Measure the threshold. That takes minutes at the paper's size, so a run keeps its own."""
        from offbeat.components.world.calibration import Calibration

        def measure() -> dict[str, float]:
            quantile = self.rollouts.quantile
            return asdict(Calibration.measure(world, run.dataset[:], quantile, progress=True))

        calibration = Calibration(**run.folder.remember("calibration.json", measure))
        mean, threshold = calibration.mean, calibration.threshold
        log.info("Uncertainty on the data: mean %.3g, threshold %.3g", mean, threshold)
        return calibration
