"""One gradient update, for any TorchRL loss."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn
from torch.nn.utils import clip_grad_norm_
from torch.optim.lr_scheduler import LRScheduler
from torchrl.objectives import CQLLoss, LossModule
from torchrl.trainers import OptimizationStepper

from offbeat.components.compiling.inductor import keep_compiled_code
from offbeat.components.compiling.products import fast_products
from offbeat.components.compiling.python_state import Unsearched
from offbeat.components.errors import SettingError
from offbeat.components.modules.window import SlidingWindow
from offbeat.components.training.traced_update import Due, TracedUpdate

PRIORITY = "td_error"  # where TorchRL's replay buffers look in a batch

log = logging.getLogger(__name__)


class Steppable(Protocol):
    """An optimiser, a target updater, a `SlidingWindow` or a learning-rate schedule."""

    def step(self) -> Any: ...
    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any, /) -> Any: ...


@dataclass(eq=False)
class Phase:
    """One step of an update: minimise losses with some optimisers, then step what is in `after`.

    Args:
        losses: a `LossModule` or any function of a batch. It returns a TensorDict or a dictionary
            of outputs, one loss, or a loss and a dictionary of metrics, as TorchRL's
            `qvalue_loss` methods do. Every output is logged.
        max_grad_norm: clips each of the optimisers' parameter groups by itself, except a group
            that has `"clip": False`.
        minimize: the outputs whose sum is minimised; by default, those that begin with `loss`.
        every: runs the phase only at every nth update, as TD3 does with its actor.

    Example:
        >>> Phase(loss.qvalue_loss, [optimizer], [SoftUpdate(loss, tau=0.005)])  # doctest: +SKIP
    """

    losses: Callable[[TensorDictBase], Any]
    optimizers: Sequence[torch.optim.Optimizer]
    after: Sequence[Steppable] = ()
    max_grad_norm: float | None = None
    minimize: Sequence[str] | None = None
    every: int = 1

    def __post_init__(self) -> None:
        if self.every < 1:
            raise SettingError(f"A phase runs every 1 or more updates, not {self.every}.")
        if isinstance(self.losses, CQLLoss) and self.minimize is None:
            raise SettingError(
                "CQLLoss gives loss_actor and loss_actor_bc as alternatives, so name the outputs "
                "to minimise, such as minimize=['loss_qvalue', 'loss_cql', 'loss_actor', "
                "'loss_alpha']."
            )
        if isinstance(self.minimize, str):
            self.minimize = [self.minimize]
        name = getattr(self.losses, "__name__", "").removesuffix("_loss").removeprefix("loss_")
        self._loss_name = f"loss_{name}" if name.isidentifier() else "loss"

    def total_and_metrics(self, batch: TensorDictBase) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the sum to minimise, and the mean of every output."""
        outputs, names = self._named(self.losses(batch))
        if (td_error := outputs.get(PRIORITY)) is not None and td_error.ndim > 0:
            batch.set(PRIORITY, _largest_in_each_row(td_error.detach(), batch.shape))
        means = {
            name: (value if value.is_floating_point() else value.float()).mean()
            for name, value in outputs.items()
        }
        if not names or any(name not in means for name in names):
            raise SettingError(
                f"A phase must minimise some of its outputs, which are {', '.join(means)}. Begin "
                "their names with 'loss', or list them as minimize=[...]."
            )
        total = torch.stack([means[name] for name in names]).sum()
        return total, {name: mean.detach() for name, mean in means.items()}

    def _named(self, returned: Any) -> tuple[dict[str, Tensor], Sequence[str]]:
        """Return the tensors among a loss's outputs by name, and the names to minimise."""
        if isinstance(returned, Tensor):
            returned = (returned,)
        if isinstance(returned, tuple):
            loss, *rest = returned
            items = [item for part in rest if hasattr(part, "items") for item in part.items()]
            items, names = [*items, (self._loss_name, loss)], [self._loss_name]
        else:
            items = list(returned.items())
            names = [name for name, _ in items if name.startswith("loss")]
        outputs = {name: value for name, value in items if isinstance(value, Tensor)}
        return outputs, names if self.minimize is None else self.minimize

    def step_optimizers(self) -> None:
        for optimizer in self.optimizers:
            if self.max_grad_norm is not None:
                for group in optimizer.param_groups:
                    if group["params"] and group.get("clip", True):
                        clip_grad_norm_(group["params"], self.max_grad_norm, foreach=True)
            optimizer.step()


def _largest_in_each_row(errors: Tensor, rows: torch.Size) -> Tensor:
    """TorchRL's losses give errors of shape [critics, *rows], and ours [*rows, critics, 1]."""
    if errors.shape[-len(rows) :] != rows and errors.shape[: len(rows)] == rows:
        return errors.reshape(*rows, -1).amax(-1)
    return errors.reshape(-1, *rows).amax(0)


class PhasedStepper(OptimizationStepper):
    """An update of several phases on one batch. Each sees what those before it changed.

    The `state_dict` holds the loss, the optimisers with their parameters, and all in `after`.

    Args:
        shared: adds to the batch what several phases need, such as `NEUBAYLoss.with_policy`.
        compile: trace each whole update into one compiled graph. If that cannot be done, it says
            why and compiles the losses alone. By default `train` decides, from `compile=`, and an
            update that cannot be traced is not compiled at all.

    Attributes:
        plain_updates: so many of the first updates are not compiled.
        traced: the `TracedUpdate`, whose `obstacle` says why an update is not one graph.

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
        compile: bool | None = None,
    ) -> None:
        self.loss, self.phases = loss, list(phases)
        self.optimizers = [optimizer for phase in phases for optimizer in phase.optimizers]
        self.after = [part for phase in phases for part in phase.after]
        self.compile, self.plain_updates, self._updates = compile, 0, 0
        in_loss = {id(parameter) for parameter in loss.parameters()}
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        self._outside_loss = [
            p for group in groups for p in group["params"] if id(p) not in in_loss
        ]
        self._actor: nn.Module = nn.Identity()
        for window in (part for part in self.after if isinstance(part, SlidingWindow)):
            window.is_stepped = True
        if getattr(loss, "default_value_estimator", None) is not None:
            _ = loss.value_estimator  # made on first use, which would change the state's keys
        self._shared, self._compiles_losses = shared, bool(compile)
        self._compiled = cache(_compiled)
        self._schedulers = _steppable_last(self.phases)
        watched = {
            "the lists in after": Unsearched([phase.after for phase in phases]),
            "after": [part for part in self.after if part not in self._schedulers],
            type(loss).__name__: loss,
            "phases": self.phases,
            "shared": shared,
        }
        self.traced = TracedUpdate(self._run_in_graph, self.optimizers, watched)

    def save_buffers_of(self, actor: nn.Module) -> None:
        """Add an actor's buffers to the state, as the loss may not hold the actor."""
        self._actor = actor

    def update(self, batch: TensorDictBase) -> dict[str, Tensor]:
        """Learn from one batch. Returns the loss's outputs as scalars, still on the device."""
        self._updates += 1
        due = tuple(i for i, phase in enumerate(self.phases) if self._updates % phase.every == 0)
        # A phase's first step creates its optimisers' state, which a graph then needs as inputs.
        is_first = any(self._updates == phase.every for phase in self.phases)
        if not self.compile or is_first or not due or self._updates <= self.plain_updates:
            return self._run(due, batch)
        with fast_products():
            return self._run_compiled(due, batch)

    def _run_compiled(self, due: Due, batch: TensorDictBase) -> dict[str, Tensor]:
        if (metrics := self.traced(due, batch)) is None:
            return self._run(due, batch, in_pieces=self.traced.obstacle is not None)
        for part in (part for index in due for part in self.phases[index].after):
            if part in self._schedulers:
                part.step()
        return metrics

    def _run_in_graph(self, due: Due, batch: TensorDictBase) -> dict[str, Tensor]:
        return self._run(due, batch, skipped=self._schedulers)

    def _run(
        self,
        due: Due,
        batch: TensorDictBase,
        *,
        skipped: Sequence[Steppable] = (),
        in_pieces: bool = False,
    ) -> dict[str, Tensor]:
        """Make the update step by step. With `in_pieces`, its losses may be compiled."""
        metrics = dict[str, Tensor]()
        try:
            if self._shared:
                batch = self._piece(self._shared, in_pieces)(batch)
            for phase in (self.phases[index] for index in due):
                phase_metrics = self._backpropagate(phase, batch, in_pieces)
                phase.step_optimizers()
                self._drop_gradients()
                for part in (part for part in phase.after if part not in skipped):
                    part.step()
                metrics |= phase_metrics
        except BaseException:
            self._drop_gradients()
            raise
        return metrics

    def _piece(self, function: Callable[..., Any], in_pieces: bool) -> Callable[..., Any]:
        return self._compiled(function) if in_pieces and self._compiles_losses else function

    def _backpropagate(
        self, phase: Phase, batch: TensorDictBase, in_pieces: bool
    ) -> dict[str, Tensor]:
        try:
            total, metrics = self._piece(phase.total_and_metrics, in_pieces)(batch)
            total.backward()
        except RuntimeError as error:  # torch.compile has no second derivatives, for one
            if not (in_pieces and self._compiles_losses):
                raise
            cause = str(error).strip().partition("\n")[0]
            log.warning("The loss is called again, and from now on is not compiled: %s", cause)
            self._compiles_losses = False
            self._drop_gradients()
            return self._backpropagate(phase, batch, in_pieces)
        return metrics

    def _drop_gradients(self) -> None:
        self.loss.zero_grad()
        for parameter in self._outside_loss:
            parameter.grad = None

    def step(self, trainer: Any, sub_batch: TensorDictBase) -> TensorDictBase:
        return TensorDict(self.update(sub_batch))

    def state_dict(self) -> dict[str, Any]:
        return {
            "loss": self.loss.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "after": [part.state_dict() for part in self.after],
            "outside_loss": [parameter.detach() for parameter in self._outside_loss],
            "actor_buffers": dict(self._actor.named_buffers()),
            "updates": self._updates,
            "traced": self.traced.state_dict(),
            "compiles_losses": self._compiles_losses,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.loss.load_state_dict(state_dict["loss"])
        self._updates = state_dict.get("updates", 0)  # before 0.4, every phase ran at every update
        for parameter, stored in zip(
            self._outside_loss, state_dict.get("outside_loss", ()), strict=False
        ):
            parameter.data.copy_(stored)
        for name, stored in state_dict.get("actor_buffers", {}).items():
            self._actor.get_buffer(name).data.copy_(stored)
        self.traced.load_state_dict(state_dict.get("traced", {}))
        if self.traced.obstacle:
            self._compiles_losses &= state_dict["compiles_losses"]
        parts: list[Steppable] = [*self.optimizers, *self.after]
        for part, state in zip(parts, state_dict["optimizers"] + state_dict["after"], strict=True):
            part.load_state_dict(state)


def _steppable_last(phases: Sequence[Phase]) -> list[Steppable]:
    """Return PyTorch's schedulers, which count in Python, if they can wait for the update's end."""
    return [
        part
        for index, phase in enumerate(phases)
        for part in phase.after
        if isinstance(part, LRScheduler)
        and all(part.optimizer not in later.optimizers for later in phases[index + 1 :])
    ]


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    keep_compiled_code()
    return torch.compile(function, dynamic=False, options={"fallback_random": True})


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
        minimize: Sequence[str] | None = None,
        compile: bool | None = None,
    ) -> None:
        phase = Phase(loss, optimizers, after, max_grad_norm, minimize)
        super().__init__(loss, [phase], compile=compile)
