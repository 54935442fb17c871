"""Stopping on a signal, without losing the save to a second one."""

import signal
from typing import Any

from torchrl.checkpoint import StopOnSignal


class PatientStop(StopOnSignal):
    """TorchRL's `StopOnSignal`, except that only Ctrl-C interrupts a stop that is under way.

    A scheduler may send SIGTERM after its warning, or more than once, while the trainer saves.
    """

    def __call__(self, signal_number: int, frame: Any) -> None:
        if not self.requested or signal_number == signal.SIGINT:
            super().__call__(signal_number, frame)
