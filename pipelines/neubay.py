"""Train NEUBAY: python pipelines/neubay.py --config-name hopper_medium"""

import math

import torch
from torchrl.objectives import SoftUpdate

from offbeat.components import (
    CosineDecay,
    Hardware,
    ImaginedEnv,
    NEUBAYLoss,
    Phase,
    PhasedStepper,
    RecurrentActor,
    RecurrentCritic,
    RecurrentPolicy,
    WorldEnsemble,
)
from offbeat.components.runs import model_based as imagining
from offbeat.components.runs import termination_choice as endings
from offbeat.components.runs.run import Experiment, start
from offbeat.components.world.termination import Rule
from offbeat.pipelines import bandit
from offbeat.pipelines.launch.launcher import launch
from offbeat.pipelines.launch.origin import Command
from offbeat.pipelines.neubay_settings import BanditSettings, NEUBAYSettings


def train(settings: NEUBAYSettings, command: Command) -> None:
    inputs = imagining.reused_world(settings) | endings.own_rule(settings)
    may_terminate = settings.rollouts.termination not in (None, "never")
    with start(settings, command, inputs=inputs, may_terminate=may_terminate) as experiment:
        if experiment.results.report_if_finished():
            return
        problem = experiment.problem
        sizes = (problem.spaces.observation_size, problem.spaces.action_size)
        units = settings.critics.count * sum(settings.critics.hidden) + sum(settings.actor.hidden)
        imagining.require_room(experiment, settings, units, endings.step_limit(problem, settings))
        rule = endings.choose_rule(problem, settings.rollouts.termination)
        world = imagining.obtain_world(experiment, settings, sizes[0])
        if settings.world.only:
            return
        scalers = experiment.scalers(may_terminate=rule is not None).to(experiment.hardware.device)
        env = make_imagined_env(experiment, settings, world, rule, scalers.reward_scale.item())

        actor, stepper = make_agent(settings, *sizes, experiment.hardware)
        explorer = RecurrentPolicy(actor, scalers, deterministic=False)
        batches = imagining.imagined_batches(experiment, settings, env, explorer, scalers)
        policy = RecurrentPolicy(actor, scalers, **problem.labels)
        alpha = settings.temperature.initial
        health = experiment.health(scalers, settings.gamma, alpha, env.step_limit)
        experiment.train(stepper, batches, policy, health, capture=settings.memory != "lstm")


def make_imagined_env(
    experiment: Experiment,
    settings: NEUBAYSettings,
    world: WorldEnsemble,
    rule: Rule | None,
    reward_scale: float,
) -> ImaginedEnv:
    problem, rollouts = experiment.problem, settings.rollouts
    calibration = imagining.calibrate(experiment, world, rollouts.quantile)
    return ImaginedEnv(
        world,
        problem.dataset[:],
        problem.spaces.action_low,
        problem.spaces.action_high,
        step_limit=endings.step_limit(problem, settings),
        cut_long=problem.is_benchmark and rollouts.step_limit is None,
        terminates=rule,
        terminal_reward=endings.terminal_reward(problem),
        threshold=calibration.threshold if rollouts.horizon is None else math.inf,
        horizon=rollouts.horizon,
        penalty=rollouts.penalty * reward_scale / (calibration.mean or 1),  # one member has U = 0
    )


def make_agent(
    settings: NEUBAYSettings, observation_size: int, action_size: int, hardware: Hardware
) -> tuple[RecurrentActor, PhasedStepper]:
    sizes, critics, dtype = (observation_size, action_size), settings.critics, hardware.hidden_dtype
    actor = RecurrentActor(imagining.make_encoder(settings, *sizes, dtype), settings.actor.hidden)
    encoder = imagining.make_encoder(settings, *sizes, dtype)
    critic = RecurrentCritic(encoder, critics.count, critics.hidden, dtype)
    loss = NEUBAYLoss(
        actor.to(hardware.device),
        critic.to(hardware.device),
        real_weight=settings.real_weight,
        gamma=settings.gamma,
        sampled_heads=critics.sampled,
        alpha=settings.temperature.initial,
        target_entropy=settings.temperature.target_entropy,
    )
    encoder_lr = settings.encoder.lr
    critic_adam = torch.optim.Adam(critic.parameter_groups(critics.lr, encoder_lr), fused=True)
    actor_adam = torch.optim.Adam(actor.parameter_groups(settings.actor.lr, encoder_lr), fused=True)
    unclipped_alpha = {"params": [loss.log_alpha], "clip": False}
    alpha_adam = torch.optim.Adam([unclipped_alpha], settings.temperature.lr, fused=True)
    decay = [CosineDecay(actor_adam, settings.train.updates)] if settings.actor.decay else []
    clip = settings.max_grad_norm
    phases = [
        Phase(loss.qvalue_loss, [critic_adam], [SoftUpdate(loss, tau=settings.tau)], clip),
        Phase(loss.actor_loss, [actor_adam, alpha_adam], decay, clip),
    ]
    return actor, PhasedStepper(loss, phases, shared=loss.with_policy, compile=hardware.compile)


def main() -> None:
    launch("neubay", {NEUBAYSettings: train, BanditSettings: bandit.train})


if __name__ == "__main__":
    main()
