"""Polyak averaging for stacked critics, at a cost that scales with the window's size."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op
from torchrl.objectives import LossModule, SoftUpdate

from offbeat.components import devices
from offbeat.components.errors import SettingError
from offbeat.components.kernels.slices import contiguous_slices
from offbeat.components.modules.window import SlidingWindow


class WindowedSoftUpdate(SoftUpdate):
    """A `SoftUpdate` that, on a CPU, defers the updates of critics outside the window.

    `WindowedAdam` does not move those critics, so n deferred steps equal one step of 1 − (1 − τ)ⁿ.
    After `step()`, the targets of this window and the next are exact, and any other may lag. Step
    this before the window.

    Example:
        >>> after = [WindowedSoftUpdate(loss, window, tau=0.005), window]  # doctest: +SKIP
    """

    def __init__(self, loss: LossModule, window: SlidingWindow, *, tau: float) -> None:
        super().__init__(loss, tau=tau)
        self.window, self._deferred = window, torch.zeros(window.critics, dtype=torch.int64)
        pairs = self._sources.items(True, True)
        self._pairs = [
            (self._targets[f"target_{key[0]}", *key[1:]], source) for key, source in pairs
        ]
        if any(target.shape[:1] != (window.critics,) for target, _ in self._pairs):
            raise SettingError("Only the critics may have targets here. Otherwise use SoftUpdate.")

    def step(self) -> None:
        targets, sources = ([pair[side].data for pair in self._pairs] for side in (0, 1))
        window = self.window
        if devices.on_host(targets[0]) and window.size + window.stride < window.critics:
            due = torch.cat([window.active, (window.active + window.stride) % window.critics])
            _catch_up(targets, sources, self._deferred.add_(1), due, self.eps)
        else:
            torch._foreach_lerp_(targets, sources, 1 - self.eps)

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = super().state_dict()
        return state | {"owed": self._deferred.tolist()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        # The state of a plain SoftUpdate has no deferred steps.
        self._deferred.copy_(torch.tensor(state_dict.get("owed", 0)))


@custom_op("offbeat::catch_up", mutates_args=("targets", "deferred"))
def _catch_up(
    targets: list[Tensor], sources: list[Tensor], deferred: Tensor, due: Tensor, eps: float
) -> None:
    """Make all the deferred steps of each critic in `due` as one."""
    steps = deferred.tolist()
    for rows in contiguous_slices(sorted(set(due.tolist())), steps):
        for target, source in zip(targets, sources, strict=True):
            target[rows].lerp_(source[rows], 1 - eps ** steps[rows.start])
    deferred[due] = 0
