"""The NEUBAY paper's bandit: python pipelines/neubay.py --config-name bandit"""

from dataclasses import replace
from functools import partial

import torch
from tensordict.nn import TensorDictSequential
from torch.optim.lr_scheduler import CosineAnnealingLR
from torchrl.data import OneHot
from torchrl.modules import EGreedyModule
from torchrl.objectives import SoftUpdate

from offbeat.components import (
    GradientStepper,
    ImaginedEnv,
    RecurrentDQNLoss,
    RecurrentPolicy,
    RecurrentQNetwork,
    load_dataset,
)
from offbeat.components.analysis.bandit import draw_bandit, returns_per_pull
from offbeat.components.envs.bandit import bandit_log
from offbeat.components.envs.tasks import BANDIT_PULLS
from offbeat.components.runs import model_based as imagining
from offbeat.components.runs.run import start
from offbeat.components.training.seeds import stream_seed
from offbeat.pipelines.launch.origin import Command
from offbeat.pipelines.neubay_settings import BanditSettings

KEPT_WHEN = {"criterion": "nll", "min_gain": 0.001}


def train(settings: BanditSettings, command: Command) -> None:
    dataset = load_dataset(bandit_log())
    dataset.source = replace(dataset.source, name="pulls of the bandit's first arm")
    with start(settings, command, dataset, imagining.reused_world(settings)) as experiment:
        if experiment.results.report_if_finished():
            return
        hardware, spaces = experiment.hardware, experiment.spaces
        imagining.require_room(experiment, settings, sum(settings.head.hidden), BANDIT_PULLS)
        world = imagining.obtain_world(
            experiment, settings, 0, standardize=False, stopping=KEPT_WHEN
        )
        if settings.world.only:
            return
        env = ImaginedEnv(
            world,
            dataset[:],
            spaces.action_low,
            spaces.action_high,
            step_limit=BANDIT_PULLS,
            penalty=settings.rollouts.penalty,
            from_first_step=True,
        )

        encoder = imagining.make_encoder(settings, spaces.observation_size, spaces.action_size)
        network = RecurrentQNetwork(encoder, settings.head.hidden, settings.initial_value)
        network.to(hardware.device)
        loss = RecurrentDQNLoss(network, settings.gamma, settings.huber_threshold)
        groups = network.parameter_groups(settings.head.lr, settings.encoder.lr)
        adam = torch.optim.Adam(groups, fused=True)
        decay = [CosineAnnealingLR(adam, settings.train.updates)] if settings.head.decay else []
        arms, exploration = OneHot(spaces.action_size, dtype=torch.float32), settings.exploration
        epsilon = EGreedyModule(
            arms, 1.0, exploration.final, exploration.updates, device=env.device
        )
        stepper = GradientStepper(
            loss,
            [adam],
            after=[SoftUpdate(loss, tau=settings.tau), epsilon, *decay],
            max_grad_norm=settings.max_grad_norm,
            compile=hardware.compile,
        )

        scalers = experiment.scalers().to(hardware.device)
        policy = RecurrentPolicy(network, scalers, **experiment.problem.labels)
        explorer = TensorDictSequential(policy, epsilon)
        batches = imagining.imagined_batches(experiment, settings, env, explorer, scalers)
        probe = partial(returns_per_pull, seed=stream_seed(settings.seed, "evaluation"))
        health = experiment.health(scalers, settings.gamma, alpha=0)
        result = experiment.train(stepper, batches, policy, health, probe)
        if result["probe"]:
            label = f"penalty {settings.rollouts.penalty:g}"
            draw_bandit(world, {label: [result["probe"]]}, experiment.folder.path / "bandit.png")
