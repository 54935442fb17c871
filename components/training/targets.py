"""Polyak averaging for stacked critics, at a cost that scales with the window's size."""

from collections.abc import Mapping
from typing import Any

import torch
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
        self.window, self._deferred = window, [0] * window.critics
        pairs = self._sources.items(True, True)
        self._pairs = [
            (self._targets[f"target_{key[0]}", *key[1:]], source) for key, source in pairs
        ]
        if any(target.shape[:1] != (window.critics,) for target, _ in self._pairs):
            raise SettingError("Only the critics may have targets here. Otherwise use SoftUpdate.")

    def step(self) -> None:
        targets, sources = ([pair[side].data for pair in self._pairs] for side in (0, 1))
        if not devices.on_host(targets[0]):
            torch._foreach_lerp_(targets, sources, 1 - self.eps)
            return
        window, self._deferred = self.window, [steps + 1 for steps in self._deferred]
        active = window.active.tolist()
        due = sorted({*active, *((critic + window.stride) % window.critics for critic in active)})
        for rows in contiguous_slices(due, self._deferred):
            for target, source in zip(targets, sources, strict=True):
                target[rows].lerp_(source[rows], 1 - self.eps ** self._deferred[rows.start])
        for critic in due:
            self._deferred[critic] = 0

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = super().state_dict()
        return state | {"owed": list(self._deferred)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        # The state of a plain SoftUpdate has no deferred steps.
        self._deferred = list(state_dict.get("owed", [0] * self.window.critics))
