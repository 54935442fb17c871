"""One gradient update, for any TorchRL loss."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.objectives import LossModule
from torchrl.trainers import OptimizationStepper


class Steppable(Protocol):
    """An optimiser, a target updater, a `SlidingWindow` or a learning-rate schedule."""

    def step(self) -> Any: ...
    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any, /) -> Any: ...


class GradientStepper(OptimizationStepper):
    """Sum the `loss*` outputs, go backward once, step the optimisers, then step `after`.

    Every loss therefore sees the parameters from before the update. The `state_dict` holds the
    loss, the optimisers and everything in `after`.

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
        compile: bool = False,
    ) -> None:
        self.loss, self.optimizers, self.after = loss, list(optimizers), list(after)
        self._losses = self._total_and_metrics
        if compile:
            # With PyTorch's own random kernels, compiling changes the rounding and nothing else.
            options: dict[str, Any] = {"fallback_random": True}
            self._losses = torch.compile(self._losses, dynamic=False, options=options)

    def update(self, batch: TensorDictBase) -> dict[str, torch.Tensor]:
        """Learn from one batch. Returns the loss's outputs as scalars, still on the device."""
        total, metrics = self._losses(batch)
        total.backward()
        for optimizer in self.optimizers:
            optimizer.step()
        self.loss.zero_grad()
        for part in self.after:
            part.step()
        return metrics

    def _total_and_metrics(
        self, batch: TensorDictBase
    ) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        outputs = {name: value.mean() for name, value in self.loss(batch).items()}
        losses = [value for name, value in outputs.items() if name.startswith("loss")]
        return torch.stack(losses).sum(), {name: value.detach() for name, value in outputs.items()}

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
