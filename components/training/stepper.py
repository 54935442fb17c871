"""One gradient update, for any TorchRL loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torch.nn.utils import clip_grad_norm_
from torchrl.objectives import LossModule
from torchrl.trainers import OptimizationStepper


class Steppable(Protocol):
    """An optimiser, a target updater, a `SlidingWindow` or a learning-rate schedule."""

    def step(self) -> Any: ...
    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any, /) -> Any: ...


@dataclass
class Phase:
    """Sum the `loss*` outputs of `losses`, go backward, step the optimisers, then step `after`.

    `max_grad_norm` clips each of the optimisers' parameter groups by itself, except a group that
    has `"clip": False`.

    Example:
        >>> Phase(loss.qvalue_loss, [optimizer], [SoftUpdate(loss, tau=0.005)])  # doctest: +SKIP
    """

    losses: Callable[[TensorDictBase], TensorDictBase]
    optimizers: Sequence[torch.optim.Optimizer]
    after: Sequence[Steppable] = ()
    max_grad_norm: float | None = None

    def total_and_metrics(self, batch: TensorDictBase) -> tuple[Tensor, dict[str, Tensor]]:
        outputs = {name: value.mean() for name, value in self.losses(batch).items()}
        losses = [value for name, value in outputs.items() if name.startswith("loss")]
        return torch.stack(losses).sum(), {name: value.detach() for name, value in outputs.items()}

    def step_optimizers(self) -> None:
        for optimizer in self.optimizers:
            if self.max_grad_norm is not None:
                for group in optimizer.param_groups:
                    if group["params"] and group.get("clip", True):
                        clip_grad_norm_(group["params"], self.max_grad_norm, foreach=True)
            optimizer.step()


class PhasedStepper(OptimizationStepper):
    """An update of several phases on one batch. Each sees what those before it changed.

    The `state_dict` holds the loss, the optimisers and everything in `after`.

    Args:
        shared: adds to the batch what several phases need, such as `NEUBAYLoss.with_policy`.

    Example:
        >>> stepper = PhasedStepper(loss, [
        ...     Phase(loss.qvalue_loss, [critic_optimizer], after=[SoftUpdate(loss, tau=0.005)]),
        ...     Phase(loss.actor_loss, [actor_optimizer]),
        ... ])  # doctest: +SKIP
    """

    def __init__(
        self,
        loss: LossModule,
        phases: Sequence[Phase],
        *,
        shared: Callable[[TensorDictBase], TensorDictBase] | None = None,
        compile: bool = False,
    ) -> None:
        self.loss, self.phases = loss, list(phases)
        self.optimizers = [optimizer for phase in phases for optimizer in phase.optimizers]
        self.after = [part for phase in phases for part in phase.after]
        self._losses = [phase.total_and_metrics for phase in phases]
        self._shared = shared
        if compile:
            # With PyTorch's own random kernels, compiling changes the rounding and nothing else.
            options: dict[str, Any] = {"fallback_random": True}
            self._losses = [torch.compile(f, dynamic=False, options=options) for f in self._losses]
            self._shared = shared and torch.compile(shared, dynamic=False, options=options)

    def update(self, batch: TensorDictBase) -> dict[str, Tensor]:
        """Learn from one batch. Returns the loss's outputs as scalars, still on the device."""
        metrics: dict[str, Tensor] = {}
        batch = self._shared(batch) if self._shared else batch
        for phase, losses in zip(self.phases, self._losses, strict=True):
            total, own = losses(batch)
            total.backward()
            phase.step_optimizers()
            self.loss.zero_grad()
            for part in phase.after:
                part.step()
            metrics |= own
        return metrics

    def step(self, trainer: Any, sub_batch: TensorDictBase) -> TensorDictBase:
        return TensorDict(self.update(sub_batch))

    def state_dict(self) -> dict[str, Any]:
        return {
            "loss": self.loss.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "after": [part.state_dict() for part in self.after],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.loss.load_state_dict(state_dict["loss"])
        parts: list[Steppable] = [*self.optimizers, *self.after]
        for part, state in zip(parts, state_dict["optimizers"] + state_dict["after"], strict=True):
            part.load_state_dict(state)


class GradientStepper(PhasedStepper):
    """An update of one `Phase`, so that every loss sees the parameters from before it.

    Example:
        >>> stepper = GradientStepper(
        ...     loss,
        ...     optimizers=[WindowedAdam(critics.parameters(), window), actor_optimizer],
        ...     after=[SoftUpdate(loss, tau=0.005), window],
        ... )  # doctest: +SKIP
        >>> stepper.update(batches.sample())["loss_actor"]  # doctest: +SKIP
    """

    def __init__(
        self,
        loss: LossModule,
        optimizers: Sequence[torch.optim.Optimizer],
        after: Sequence[Steppable] = (),
        *,
        max_grad_norm: float | None = None,
        compile: bool = False,
    ) -> None:
        super().__init__(loss, [Phase(loss, optimizers, after, max_grad_norm)], compile=compile)
