"""Small steppers, and a comparison of their traced updates with their plain ones."""

import random

import numpy as np
import torch
from tensordict import TensorDict
from torch import nn
from torch.testing import assert_close
from torchrl.modules import MLP, Actor, ValueOperator
from torchrl.objectives import (
    CQLLoss,
    IQLLoss,
    LossModule,
    SACLoss,
    SoftUpdate,
    TD3BCLoss,
)

from helpers import random_batch
from offbeat import components as parts


class Fitting(LossModule):
    """A regression, whose error `twist(self, error)` may change."""

    def __init__(self, twist):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(4, 32), nn.BatchNorm1d(32), nn.Linear(32, 2))
        self.twist, self.count, self.weight, self.history = twist, 0, 1.0, []
        self.register_buffer("mean", torch.zeros(()))

    def forward(self, batch):
        error = (self.network(batch["observation"]) - batch["action"]).square().sum(-1)
        return TensorDict(loss=self.twist(self, error).mean(), td_error=error)


def fitting(twist=lambda _, error: error, kind=torch.optim.Adam, after=lambda *_: []):
    def make():
        loss = Fitting(twist)
        loss.network[0].bias.requires_grad_(False)  # its gradient is rounding noise
        optimizer = kind(loss.parameters(), lr=0.01)
        return parts.GradientStepper(loss, [optimizer], after(loss, optimizer), max_grad_norm=5)

    return make


def history(make, compile, updates=8, between=lambda *_: None, resume_at=None):
    """Return the stepper, and each update's metrics and priorities, followed by the weights."""
    torch.manual_seed(0), np.random.seed(0), random.seed(0)
    stepper, seen = make(), []
    for update in range(updates):
        if update == resume_at:
            with torch.random.fork_rng():
                state, stepper = stepper.state_dict(), make()
            stepper.load_state_dict(state)
        stepper.compile = compile
        between(stepper, update)
        batch = random_batch(rows=5 if update == 5 else 12)
        seen.append(stepper.update(batch) | {"priority": batch.get("td_error", torch.zeros(()))})
    return stepper, [seen, list(stepper.loss.parameters()), list(stepper.loss.buffers())]


def assert_follows_the_plain_update(make, **options):
    stepper, traced = history(make, True, **options)
    assert_close(traced, history(make, False, **options)[1], rtol=1e-3, atol=2e-4)
    return stepper.traced


def recompilations(traced):
    return sum(len(keys) - 1 for keys in traced.state_dict()["variants"].values())


def stock(name):
    def make():
        critic = ValueOperator(MLP(6, 1, num_cells=[8]), ["observation", "action"])
        actor = parts.TanhGaussianActor(4, 2, (8,))
        loss = {
            "iql": lambda: IQLLoss(actor, critic, ValueOperator(MLP(4, 1))),
            "sac": lambda: SACLoss(actor, critic, target_entropy=-2.0),
            "cql": lambda: CQLLoss(actor, critic, target_entropy=-2.0, num_random=2),
            "td3bc": lambda: TD3BCLoss(Actor(MLP(4, 2)), critic, bounds=(-1.0, 1.0)),
        }[name]()
        adam, targets = torch.optim.Adam(loss.parameters(), 1e-3), [SoftUpdate(loss, tau=0.1)]
        if name == "td3bc":
            critic_phase = parts.Phase(loss.qvalue_loss, [adam])
            actor_phase = parts.Phase(loss.actor_loss, [adam], targets, every=2)
            return parts.PhasedStepper(loss, [critic_phase, actor_phase])
        names = ["loss_qvalue", "loss_cql", "loss_actor"] if name == "cql" else None
        return parts.GradientStepper(loss, [adam], targets, minimize=names)

    return make
