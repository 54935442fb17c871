"""Errors whose message tells a user the cause and the fix. Commands show no traceback for them."""


class OffbeatError(Exception):
    """Trouble that the user can mend."""


class SettingError(OffbeatError, ValueError):
    """A setting or an argument that cannot be used."""


class DataError(OffbeatError, ValueError):
    """A dataset or a stored file that cannot be found or used."""


class NonFiniteError(OffbeatError, FloatingPointError):
    """Training produced NaN or infinity."""


class StopRequested(KeyboardInterrupt):
    """A signal stopped training at a point from which it can resume."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
