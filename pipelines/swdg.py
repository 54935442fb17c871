"""SWDG, and with it EDAC and SAC-N: python pipelines/swdg.py --config-name hopper_medium

"Sliding Window-Based Q-Ensemble for Offline Reinforcement Learning" (anonymous, under review) is
EDAC (An et al., 2021) in which only a window of the critics works at each update. See docs/swdg.md.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar

from offbeat import Agent, Algorithm, command_line
from offbeat import components as parts  # each loads on first use, so that --help is quick
from offbeat.components import Data, Network, SettingError, Temperature, Train, section, setting

if TYPE_CHECKING:
    from tensordict import TensorDictBase

log = logging.getLogger("offbeat.pipelines")


@dataclass
class Critics(Network):
    count: int = setting(10, low=1)  # N
    gradient: str = setting("closed_form", choices=("closed_form", "autograd"))
    layer_norm: bool | None = None
    start_at_logged: bool | None = None  # Q starts at the logged behaviour's value


@dataclass
class Actor(Network):
    average: float | None = setting(None, above=0, high=1)  # act with a running average


@dataclass
class Window:
    rate: float = setting(0.6, above=0, high=1)  # m / N
    stride: int = setting(4, low=0)  # k


@dataclass
class Anchor:
    """The weight of a pull towards the logged actions, which fades from `start` to `floor`."""

    start: float | None = setting(None, low=0)
    floor: float | None = setting(None, low=0)
    half_life: float | None = setting(None, above=0)  # in updates


@dataclass
class Baselines:
    """The ensemble sizes that `algorithm=edac` and `algorithm=sac_n` give to `critics.count`."""

    edac: int = setting(10, low=1)
    sac_n: int = setting(10, low=1)


@dataclass(kw_only=True)
class SWDG(Algorithm):
    """Soft actor-critic on a sliding window of critics. The defaults are the paper's."""

    data: Data = section(Data, standardize=False)
    train: Train = section(Train, updates=3_000_000)
    gamma: float = setting(0.99, low=0, high=1)
    tau: float = setting(0.005, above=0, high=1)  # the Polyak rate
    eta: float = setting(1.0, low=0)  # the weight of EDAC's diversity term
    target: str = setting("previous", choices=("entering", "previous", "window"))
    actor: Actor = section(Actor, hidden=[256, 256, 256])
    critics: Critics = section(Critics, hidden=[256, 256, 256])
    window: Window = section(Window)
    temperature: Temperature = section(Temperature)
    baselines: Baselines = section(Baselines)
    max_q_samples: int | None = setting(None, low=1)  # next actions in EDAC's max-Q backup
    # The rest are not in the paper.
    anchor: Anchor = section(Anchor)
    cloning: float | None = setting(None, low=0)  # above 1, keeps the actor among logged actions
    multi_step: int | None = setting(None, low=1, high=1000)  # logged steps in a target
    multi_step_from: int | None = setting(None, low=0)  # the fewest transitions for that

    published_presets: ClassVar = "swdg"
    usual_choices: ClassVar = {"algorithm": "swdg"}

    def build(self, run: parts.Run) -> Agent:
        sizes = (run.observation_size, run.action_size)
        fix = "Lower critics.count, the hidden sizes or train.batch_size."
        run.require_memory(self.memory_needed(*sizes), fix)
        needs_value = self.critics.start_at_logged and run.is_training
        first_q = parts.logged_value(run.transitions, self.gamma) if needs_value else 0.0
        actor, stepper = self.make_learner(*sizes, run.hardware, first_q)
        return Agent(
            actor, stepper, lambda: run.batches(self.spanning(run.transitions)), capture=True
        )

    def make_learner(
        self,
        observation_size: int,
        action_size: int,
        hardware: parts.Hardware,
        first_q: float = 0.0,
    ) -> tuple[parts.TanhGaussianActor, parts.GradientStepper]:
        """Return the actor to act with, and the stepper that trains it."""
        from torch.optim import Adam

        count, device = self.critics.count, hardware.device
        window = parts.SlidingWindow(count, self.window_size, self.window.stride, device)
        plain = parts.LayerNormEnsemble if self.critics.layer_norm else parts.ReluEnsemble
        kind = parts.FastReluEnsemble if self.critics.gradient == "closed_form" else plain
        sizes = (count, observation_size, action_size, self.critics.hidden)
        ensemble = kind(*sizes, hardware.hidden_dtype, first_q)
        critics = parts.WindowedEnsemble(ensemble, window).to(device)
        actor_sizes = (observation_size, action_size, self.actor.hidden)
        actor = parts.TanhGaussianActor(*actor_sizes, hardware.hidden_dtype).to(device)
        loss = self.make_loss(actor, critics)

        optimizers = [
            parts.WindowedAdam(critics.parameters(), window, self.critics.lr),
            Adam(actor.parameters(), self.actor.lr, fused=True),
            Adam([loss.log_alpha], self.temperature.lr, fused=True),
        ]
        after: list[Any] = [parts.WindowedSoftUpdate(loss, window, tau=self.tau), window]
        if loss.anchor is not None:
            after.append(loss.anchor)
        if self.actor.average:
            after.append(averaged := parts.Averaged(actor, self.actor.average))
            actor = averaged.network
        return actor, parts.GradientStepper(loss, optimizers, after, compile=hardware.compile)

    def make_loss(
        self,
        actor: parts.TanhGaussianActor,
        critics: parts.WindowedEnsemble,
        kind: type[parts.SWDGLoss] | None = None,
    ) -> parts.SWDGLoss:
        """Return the loss. A subclass may call this with its own `kind`."""
        estimator = parts.DelayedMinEstimator(critics, self.gamma, self.target)
        if samples := self.max_q_samples:
            estimator = parts.MaxQEstimator(critics, actor, samples, self.gamma, self.target)
        anchor = None
        if self.anchor.start is not None:
            anchor = parts.FadingAnchor(**vars(self.anchor)).to(next(actor.parameters()).device)
        return (kind or parts.SWDGLoss)(
            actor,
            critics,
            estimator,
            eta=self.eta,
            alpha=self.temperature.initial,
            target_entropy=self.temperature.target_entropy,
            cloning=self.cloning,
            anchor=anchor,
        )

    def spanning(self, transitions: TensorDictBase) -> TensorDictBase:
        """Return the transitions, each as many steps long as a target is."""
        if not self.multi_step:
            return transitions
        if len(transitions) < (min_rows := self.multi_step_from or 0):
            log.info(
                "Targets span one step, as the data is under multi_step_from=%d rows.", min_rows
            )
            return transitions
        return parts.multi_step(transitions, self.multi_step, self.gamma)

    @property
    def window_size(self) -> int:
        """m = round(rate × N), and at least 1."""
        return max(1, round(self.window.rate * self.critics.count))

    def memory_needed(self, observation_size: int, action_size: int) -> int:
        """Return the bytes that training takes at its peak, roughly."""

        def weights(hidden: list[int]) -> int:
            return sum(a * b for a, b in pairwise([observation_size + action_size, *hidden]))

        stored = self.critics.count * weights(self.critics.hidden) + weights(self.actor.hidden)
        units = self.window_size * sum(self.critics.hidden) + sum(self.actor.hidden)
        # Weights, targets and two moments are each copied twice more by a checkpoint.
        return 4 * (12 * stored + 6 * self.train.batch_size * units)

    def method_name(self) -> str:
        if self.window.rate < 1:
            return "SWDG"
        # EDAC's own settings have η = 0 on some tasks.
        choices = self.origin.choices
        is_published_edac = (choices.get("algorithm"), choices.get("recipe")) == ("edac", "paper")
        return "EDAC" if self.eta > 0 or is_published_edac else "SAC-N"

    def check(self) -> None:
        super().check()
        if self.critics.layer_norm and self.critics.gradient == "closed_form":
            raise SettingError("critics.layer_norm=true needs critics.gradient=autograd.")
        if self.cloning is not None and self.anchor.start is not None:
            raise SettingError("cloning does not go with recipe=fast's anchor. Add recipe=bounded.")
        if len({value is None for value in vars(self.anchor).values()}) > 1:
            raise SettingError(
                "Set all of anchor.start, anchor.floor and anchor.half_life, or none."
            )


if __name__ == "__main__":
    command_line(SWDG)
