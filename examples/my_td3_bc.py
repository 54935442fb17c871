from dataclasses import dataclass

from torch import nn, optim
from torchrl.modules import MLP, Actor, ValueOperator
from torchrl.objectives import SoftUpdate, TD3BCLoss

from offbeat import Agent, Algorithm, Run
from offbeat.components import Phase, PhasedStepper


@dataclass
class MyTD3BC(Algorithm):
    """TD3 with a behaviour-cloning term. Each field is a setting, with its default."""

    alpha: float = 2.5
    lr: float = 3e-4

    def build(self, run: Run) -> Agent:
        observations, actions = run.observation_size, run.action_size
        layers = {"num_cells": [256, 256], "activation_class": nn.GELU, "device": run.device}
        actor = Actor(nn.Sequential(MLP(observations, actions, **layers), nn.Tanh()))
        critic = ValueOperator(MLP(observations + actions, 1, **layers), ["observation", "action"])
        loss = TD3BCLoss(actor, critic, bounds=(-1.0, 1.0), alpha=self.alpha)
        critic_adam = optim.Adam(loss.qvalue_network_params.values(True, True), self.lr)
        actor_adam = optim.Adam(actor.parameters(), self.lr)
        phases = [
            Phase(loss.qvalue_loss, [critic_adam]),
            Phase(loss.actor_loss, [actor_adam], after=[SoftUpdate(loss, tau=0.005)], every=2),
        ]
        return Agent(actor, PhasedStepper(loss, phases), run.batches())
