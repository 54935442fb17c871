"""NEUBAY: python pipelines/neubay.py --config-name hopper_medium

Ni et al. (arXiv 2512.04341) treat a world ensemble as a posterior over worlds, and train a policy
with memory on long rollouts in it, with no penalty for leaving the data. See docs/neubay.md.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from offbeat import Agent, command_line
from offbeat import components as parts  # each loads on first use, so that --help is quick
from offbeat.components import (
    Data,
    Encoder,
    Eval,
    ModelBased,
    Network,
    SettingError,
    Temperature,
    Train,
    section,
    setting,
    stream_seed,
)
from offbeat.pipelines import Bandit


@dataclass
class Actor(Network):
    decay: bool = True  # the learning rates fall to 0 on a cosine over `train.updates`


@dataclass
class Critics(Network):
    count: int = setting(10, low=1)  # heads on one encoder
    sampled: int = setting(2, low=1)  # of them give each target


@dataclass(kw_only=True)
class NEUBAY(ModelBased):
    """Soft actor-critic with memory, on imagined rollouts. The defaults are the paper's."""

    data: Data = section(Data, standardize=False)
    train: Train = section(Train, updates=2_000_000, batch_size=2048)  # the rows of a tape
    eval: Eval = section(Eval, every=20_000, episodes=20)
    memory: str = setting("lstm", choices=("lstm", "lru", "none"))  # the paper's is the LRU
    gamma: float = setting(0.99, low=0, high=1)
    tau: float = setting(0.005, above=0, high=1)  # the Polyak rate
    real_weight: float = setting(0.5, low=0, high=1)  # w, the real steps' share of each loss
    max_grad_norm: float = setting(1000.0, above=0)
    encoder: Encoder = section(Encoder)
    actor: Actor = section(Actor, lr=1e-4)
    critics: Critics = section(Critics, lr=1e-4)
    temperature: Temperature = section(Temperature, initial=0.2, lr=1e-4)

    published_presets: ClassVar = "neubay"
    usual_choices: ClassVar = {"size": "paper", "recipe": "paper"}

    def build(self, run: parts.Run) -> Agent:
        import torch

        run.require_memory(self.memory_needed(), "Lower train.batch_size or the widths.")
        torch.manual_seed(stream_seed(self.seed, "agent"))  # apart from the world model's stream
        actor, stepper = self.make_learner(run.observation_size, run.action_size, run.hardware)
        return Agent(
            actor,
            stepper,
            lambda: self.imagined_batches(run, actor, tapes=self.memory != "none"),
            capture=self.memory != "lstm",  # whose shapes depend on the episodes' lengths
        )

    def make_learner(
        self, observation_size: int, action_size: int, hardware: parts.Hardware
    ) -> tuple[parts.RecurrentActor, parts.PhasedStepper]:
        """Return the actor, and the stepper that trains it."""
        from torch.optim import Adam
        from torchrl.objectives import SoftUpdate

        encoding = (self.memory, observation_size, action_size, hardware.hidden_dtype)
        actor = parts.RecurrentActor(self.encoder.build(*encoding), self.actor.hidden)
        heads = (self.critics.count, self.critics.hidden, hardware.hidden_dtype)
        critic = parts.RecurrentCritic(self.encoder.build(*encoding), *heads)
        loss = parts.NEUBAYLoss(
            actor.to(hardware.device),
            critic.to(hardware.device),
            real_weight=self.real_weight,
            gamma=self.gamma,
            sampled_heads=self.critics.sampled,
            alpha=self.temperature.initial,
            target_entropy=self.temperature.target_entropy,
        )

        critic_groups = critic.parameter_groups(self.critics.lr, self.encoder.lr)
        actor_groups = actor.parameter_groups(self.actor.lr, self.encoder.lr)
        alpha_group = {"params": [loss.log_alpha], "lr": self.temperature.lr, "clip": False}
        critic_adam, actor_adam, alpha_adam = (
            Adam(groups, fused=True) for groups in (critic_groups, actor_groups, [alpha_group])
        )
        decay = [parts.CosineDecay(actor_adam, self.train.updates)] if self.actor.decay else []
        clip = self.max_grad_norm
        phases = [
            parts.Phase(loss.qvalue_loss, [critic_adam], [SoftUpdate(loss, tau=self.tau)], clip),
            parts.Phase(loss.actor_loss, [actor_adam, alpha_adam], decay, clip),
        ]
        stepper = parts.PhasedStepper(
            loss, phases, shared=loss.with_policy, compile=hardware.compile
        )
        return actor, stepper

    def memory_needed(self) -> int:
        """Return the bytes that the agent's training takes at its peak, roughly."""
        width = self.encoder.width
        units = self.critics.count * sum(self.critics.hidden) + sum(self.actor.hidden) + 16 * width
        # Weights are held about 15 times: gradients, moments, targets and checkpoints.
        return 4 * units * (15 * width + 4 * self.train.batch_size)

    def operational(self) -> set[str]:
        return super().operational() - ({"train.updates"} if self.actor.decay else set())

    def check(self) -> None:
        super().check()
        if self.critics.sampled > self.critics.count:
            raise SettingError(
                f"critics.sampled={self.critics.sampled} is more than "
                f"critics.count={self.critics.count}."
            )


if __name__ == "__main__":
    command_line(NEUBAY, Bandit)  # the preset `bandit` has an algorithm of its own
