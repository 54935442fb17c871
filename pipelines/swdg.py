"""Train SWDG, EDAC or SAC-N: python pipelines/swdg.py --config-name hopper_medium"""

import logging
from itertools import pairwise

import torch
from tensordict import TensorDictBase

from offbeat.components import (
    Averaged,
    Batches,
    DelayedMinEstimator,
    FadingAnchor,
    FastReluEnsemble,
    GradientStepper,
    Hardware,
    LayerNormEnsemble,
    MaxQEstimator,
    Policy,
    ReluEnsemble,
    Scalers,
    SlidingWindow,
    SWDGLoss,
    TanhGaussianActor,
    WindowedAdam,
    WindowedEnsemble,
    WindowedSoftUpdate,
    logged_value,
    multi_step,
)
from offbeat.components.runs.run import Experiment, start
from offbeat.components.training.stepper import Steppable
from offbeat.pipelines.launch.launcher import launch
from offbeat.pipelines.launch.origin import Command
from offbeat.pipelines.swdg_settings import SWDGSettings

log = logging.getLogger("offbeat.pipelines")


def train(settings: SWDGSettings, command: Command) -> None:
    with start(settings, command) as experiment:
        if experiment.results.report_if_finished():
            return
        sizes = (experiment.spaces.observation_size, experiment.spaces.action_size)
        fix = "Lower critics.count, the hidden sizes or train.batch_size."
        experiment.require_memory(memory_needed(settings, *sizes), fix)
        scalers = experiment.scalers()
        batches, first_q = _batches_and_first_q(settings, experiment, scalers)
        actor, stepper = make_agent(settings, *sizes, experiment.hardware, first_q)
        policy = Policy(actor, scalers, **experiment.problem.labels)
        health = experiment.health(scalers, settings.gamma, settings.temperature.initial)
        policy.to(experiment.hardware.device)
        experiment.train(stepper, batches, policy, health, capture=True)


def _batches_and_first_q(
    settings: SWDGSettings, experiment: Experiment, scalers: Scalers
) -> tuple[Batches, float]:
    logged = scalers(experiment.dataset[:])
    first_q = logged_value(logged, settings.gamma) if settings.critics.start_at_logged else 0.0
    return experiment.batches(spanning(settings, logged)), first_q


def spanning(settings: SWDGSettings, logged: TensorDictBase) -> TensorDictBase:
    """The transitions, each as many steps long as a target is."""
    if not settings.multi_step:
        return logged
    if len(logged) < (least := settings.multi_step_from or 0):
        log.info("Targets span one step, as the data is under multi_step_from=%d rows.", least)
        return logged
    return multi_step(logged, settings.multi_step, settings.gamma)


def make_agent(
    settings: SWDGSettings,
    observation_size: int,
    action_size: int,
    hardware: Hardware,
    first_q: float = 0.0,
) -> tuple[TanhGaussianActor, GradientStepper]:
    """The actor to act with, and what trains it."""
    count, device = settings.critics.count, hardware.device
    window = SlidingWindow(count, window_size(settings), settings.window.stride, device)
    plain = LayerNormEnsemble if settings.critics.layer_norm else ReluEnsemble
    kind = FastReluEnsemble if settings.critics.gradient == "closed_form" else plain
    sizes = (count, observation_size, action_size, settings.critics.hidden)
    ensemble = kind(*sizes, hardware.hidden_dtype, first_q)
    critics = WindowedEnsemble(ensemble, window).to(device)
    actor = TanhGaussianActor(observation_size, action_size, settings.actor.hidden).to(device)

    estimator = DelayedMinEstimator(critics, settings.gamma, settings.target)
    if samples := settings.max_q_samples:
        estimator = MaxQEstimator(critics, actor, samples, settings.gamma, settings.target)
    anchor = None
    if settings.anchor.start is not None:
        anchor = FadingAnchor(**vars(settings.anchor)).to(device)
    loss = SWDGLoss(
        actor,
        critics,
        estimator,
        eta=settings.eta,
        alpha=settings.temperature.initial,
        target_entropy=settings.temperature.target_entropy,
        cloning=settings.cloning,
        anchor=anchor,
    )
    optimizers = [
        WindowedAdam(critics.parameters(), window, settings.critics.lr, compile=hardware.compile),
        torch.optim.Adam(actor.parameters(), settings.actor.lr, fused=True),
        torch.optim.Adam([loss.log_alpha], settings.temperature.lr, fused=True),
    ]
    after: list[Steppable] = [WindowedSoftUpdate(loss, window, tau=settings.tau), window]
    if anchor is not None:
        after.append(anchor)
    if settings.actor.average:
        after.append(averaged := Averaged(actor, settings.actor.average))
        actor = averaged.network
    return actor, GradientStepper(loss, optimizers, after, compile=hardware.compile)


def window_size(settings: SWDGSettings) -> int:
    """m = round(rate × N), and at least 1."""
    return max(1, round(settings.window.rate * settings.critics.count))


def memory_needed(settings: SWDGSettings, observation_size: int, action_size: int) -> int:
    """Bytes at the peak, roughly."""

    def weights(hidden: list[int]) -> int:
        return sum(a * b for a, b in pairwise([observation_size + action_size, *hidden]))

    critics, actor = settings.critics, settings.actor
    stored = critics.count * weights(critics.hidden) + weights(actor.hidden)
    units = window_size(settings) * sum(critics.hidden) + sum(actor.hidden)
    # Weights, targets and two moments are each copied twice more by a checkpoint.
    return 4 * (12 * stored + 6 * settings.train.batch_size * units)


def main() -> None:
    launch("swdg", {SWDGSettings: train})


if __name__ == "__main__":
    main()
