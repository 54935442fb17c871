"""Errors whose message tells a user the cause and the fix. Commands show no traceback for them."""

from collections.abc import Iterator
from contextlib import contextmanager


class OffbeatError(Exception):
    """The base class of errors that the user can fix."""


class SettingError(OffbeatError, ValueError):
    """A setting or an argument that cannot be used."""


class DataError(OffbeatError, ValueError):
    """A dataset or a stored file that cannot be found or used."""


class MissingColumnError(DataError):
    """A table that has no column for a role, such as the reward."""

    def __init__(self, message: str, role: str = "") -> None:
        super().__init__(message)
        self.role = role


class NoRowsError(DataError):
    """A table that is empty, or of whose `rows` too few can be used."""

    def __init__(self, message: str, rows: int = 0) -> None:
        super().__init__(message)
        self.rows = rows


class DamageError(DataError):
    """A stored file that has been corrupted since it was written."""


class NonFiniteError(OffbeatError, FloatingPointError):
    """Training produced NaN or infinity."""


class StopRequested(KeyboardInterrupt):
    """A signal stopped training at a point from which it can resume."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that says how to install the extra."""
    try:
        yield
    except ImportError as error:
        raise SettingError(
            f"This needs Offbeat's extra '{extra}' ({error}). In Offbeat's folder, run: "
            f'pip install ".[{extra}]"'
        ) from None
