"""Building a run's agent, and training it under evaluation and health checks."""

import copy
import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torchrl.data import ReplayBuffer
from torchrl.objectives.value import ValueEstimatorBase
from torchrl.record.loggers import Logger

from offbeat.components.data.replay import ReplayBatches
from offbeat.components.errors import NonFiniteError, SettingError
from offbeat.components.policies.policy import SavablePolicy
from offbeat.components.policies.policy_file import make_policy
from offbeat.components.runs.algorithm import Agent, Algorithm
from offbeat.components.runs.result import Result
from offbeat.components.runs.result_file import ResultFile
from offbeat.components.runs.run import Run
from offbeat.components.runs.settings import nested
from offbeat.components.training.health import Q_OUTPUTS, Health
from offbeat.components.training.stepper import PhasedStepper
from offbeat.components.training.trainer import BatchSource, Intervals, OfflineTrainer
from offbeat.components.training.weight_average import Averaged

TRIAL_UPDATES = 1000  # a run that only tries an algorithm out ends before compiling would pay

log = logging.getLogger(__name__)


def build_agent(run: Run) -> Agent:
    agent = run.algorithm.build(run)
    if not isinstance(agent, Agent):
        raise SettingError(
            f"{type(run.algorithm).__name__}.build must return Agent(actor, stepper, batches), "
            f"not {type(agent).__name__}."
        )
    _require_trained_actor(agent)
    agent.stepper.save_buffers_of(agent.actor)
    return agent


def train_agent(run: Run, logger: Logger | None = None) -> Result:
    """Train to the end, from the last checkpoint if there is one."""
    algorithm, agent = run.algorithm, build_agent(run)
    policy = make_policy(agent.actor, copy.deepcopy(run.scalers), **run.problem.labels)
    policy.to(run.device).storable()  # refuses, before any update, what would not load as it is
    batches = _batch_source(run, agent)
    if batches is None:
        return Result(run.folder.path, record=None, notes=run.notes)
    vars(run).pop("transitions", None)  # the batches have their own copy
    _settle_compiling(run, agent.stepper)

    result_file, health = ResultFile(run), _health(run, agent, batches)
    evaluation, probed = result_file.evaluation(), dict[str, float]()
    policy.divergence = health.divergence

    def watch(metrics: Mapping[str, float], updates: int, is_last: bool) -> None:
        health(metrics, updates, is_last)
        policy.divergence = health.divergence

    def measure(policy: SavablePolicy) -> dict[str, float]:
        if evaluation is None:
            return {}
        stored = policy.storable()  # so that the score is the saved policy's
        probed.update(agent.probe(stored) if agent.probe else {})
        return result_file.score(stored, evaluation) | probed

    trainer = OfflineTrainer(
        agent.stepper,
        batches,
        updates=algorithm.train.updates,
        policy=policy,
        evaluation=measure,
        watch=watch,
        every=intervals(algorithm),
        folder=run.folder,
        logger=logger or algorithm.logger,
        config=nested(algorithm),
        capture=agent.capture and run.hardware.captures,
    )
    trainer.register_op("setup", result_file.write_config)
    try:
        metrics = trainer.train()
    except NonFiniteError as error:
        result_file.mark_stopped(trainer.saved_updates, str(error), health)
        raise
    record = result_file.finish(metrics, health, {"probe": probed} if agent.probe else {})
    if agent.on_finish:
        agent.on_finish(record)
    return Result(run.folder.path, record, run.notes)


def intervals(algorithm: Algorithm) -> Intervals:
    return Intervals(algorithm.log.every, algorithm.eval.every, algorithm.checkpoint.every)


def _settle_compiling(run: Run, stepper: PhasedStepper) -> None:
    if stepper.compile is None:
        stepper.compile = run.hardware.compile
        if run.algorithm.compile == "auto" and run.device.type == "cpu":
            stepper.plain_updates = TRIAL_UPDATES
    if stepper.compile and run.algorithm.train.updates > stepper.plain_updates:
        log.info("The update will be compiled, which takes a while if nothing is cached.")
    else:
        run.hardware = replace(run.hardware, compile=False)


def _require_trained_actor(agent: Agent) -> None:
    """Refuse an actor that nothing trains, as when a loss has taken a copy of its weights."""
    stepper = agent.stepper
    groups = [group for optimizer in stepper.optimizers for group in optimizer.param_groups]
    optimised = {id(parameter) for group in groups for parameter in group["params"]}
    averages = [part for part in stepper.after if isinstance(part, Averaged)]
    optimised |= {id(parameter) for part in averages for parameter in part.network.parameters()}
    weights = {id(parameter) for parameter in agent.actor.parameters()}
    if weights and not weights & optimised:
        raise SettingError(
            "No optimiser of the stepper holds any of the actor's parameters, so the policy would "
            "stay untrained. Give Agent the actor that is optimised, or the network of an Averaged."
        )


def _batch_source(run: Run, agent: Agent) -> BatchSource | None:
    source: Any = agent.batches() if callable(agent.batches) else agent.batches
    if isinstance(source, ReplayBuffer):
        return ReplayBatches(source, run.algorithm.train.batch_size, run.device)
    methods = ("sample", "state_dict", "load_state_dict")
    if source is not None and not all(hasattr(source, name) for name in methods):
        raise SettingError(
            f"Batches come from run.batches(), a TorchRL replay buffer, or an object with "
            f"{', '.join(methods)}. A {type(source).__name__} is none of those."
        )
    return source


def _health(run: Run, agent: Agent, batches: BatchSource) -> Health:
    logged = run.scalers.reward(torch.stack(run.dataset[:]["next", "reward"].aminmax())).tolist()
    rewards = [*logged, *(getattr(batches, "reward_range", None) or ())]
    log_alpha = getattr(agent.loss, "log_alpha", None)
    alpha = 0.0 if log_alpha is None else log_alpha.detach().exp().max().item()
    names = [agent.q_outputs] if isinstance(agent.q_outputs, str) else agent.q_outputs
    return Health(
        (min(rewards), max(rewards)),
        _discount(run.algorithm, agent),
        q_outputs=[name.removeprefix("train/") for name in names],
        bonus=alpha * run.action_size * math.log(2),  # no policy on [−1, 1] has more entropy
        step_limit=getattr(getattr(batches, "env", None), "step_limit", math.inf),
        folder=run.folder,
    )


def _discount(algorithm: Algorithm, agent: Agent) -> float:
    """Return γ from the first place that has it, or else 1, under which Q is not watched."""
    estimators = [part for part in agent.loss.modules() if isinstance(part, ValueEstimatorBase)]
    for holder in (agent, *estimators, agent.loss, algorithm):
        if (gamma := getattr(holder, "gamma", None)) is not None:
            return float(gamma)
    if agent.q_outputs and agent.q_outputs != Q_OUTPUTS:
        raise SettingError("Q cannot be checked without its discount. Give Agent gamma= as well.")
    return 1.0
