"""Polyak averaging for stacked critics, at a cost that follows the window."""

from collections.abc import Mapping
from typing import Any

import torch
from torchrl.objectives import LossModule, SoftUpdate

from offbeat.components import devices
from offbeat.components.errors import SettingError
from offbeat.components.kernels.slices import contiguous_slices
from offbeat.components.modules.window import SlidingWindow


class WindowedSoftUpdate(SoftUpdate):
    """`SoftUpdate`, which a CPU puts off for the critics that `WindowedAdam` holds still.

    n steps towards a critic that does not move are one step of 1 − (1 − τ)ⁿ. After `step()`, the
    targets of this window and of the next are exact, and any other may be behind. Step it before
    the window.

    Example:
        >>> after = [WindowedSoftUpdate(loss, window, tau=0.005), window]  # doctest: +SKIP
    """

    def __init__(self, loss: LossModule, window: SlidingWindow, *, tau: float) -> None:
        super().__init__(loss, tau=tau)
        self.window, self._owed = window, [0] * window.critics
        pairs = self._sources.items(True, True)
        self._pairs = [(self._targets[f"target_{key[0]}", *key[1:]], own) for key, own in pairs]
        if any(target.shape[:1] != (window.critics,) for target, _ in self._pairs):
            raise SettingError("Only the critics may have targets here. Otherwise use SoftUpdate.")

    def step(self) -> None:
        targets, sources = ([pair[side].data for pair in self._pairs] for side in (0, 1))
        if not devices.on_host(targets[0]):
            torch._foreach_lerp_(targets, sources, 1 - self.eps)
            return
        window, self._owed = self.window, [steps + 1 for steps in self._owed]
        active = window.active.tolist()
        due = sorted({*active, *((critic + window.stride) % window.critics for critic in active)})
        for rows in contiguous_slices(due, self._owed):
            for target, source in zip(targets, sources, strict=True):
                target[rows].lerp_(source[rows], 1 - self.eps ** self._owed[rows.start])
        for critic in due:
            self._owed[critic] = 0

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = super().state_dict()
        return state | {"owed": list(self._owed)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._owed = list(
            state_dict.get("owed", [0] * self.window.critics)
        )  # SoftUpdate's owes none
