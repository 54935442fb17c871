"""Terminal output of commands: logs on stderr, and a user's error without a traceback."""

import errno
import gc
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

from tqdm import tqdm

from offbeat.components.errors import OffbeatError, StopRequested
from offbeat.components.text import printable

EXPECTED = (OffbeatError, OSError)


def describe(error: Exception) -> str:
    """Return the message to print for an expected error."""
    cause = printable(str(error))
    if not isinstance(error, OSError):
        return f"Error: {cause}"
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"Error: the disk is full ({cause}). Make room, then run the same command again."
    return f"Error: {cause}. Check the path and its permissions."


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(printable(self.format(record)), file=sys.stderr)


class _PrintableStream:
    """A stream that keeps control characters in a user's data from reaching the terminal."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(printable(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def terminal_output() -> Iterator[None]:
    """Send Offbeat's logs to stderr, and keep control characters out of them and of stdout."""
    logger = logging.getLogger("offbeat")
    previous_handlers = logger.handlers
    logger.setLevel(logging.INFO)
    logger.handlers = [_AboveProgressBar()]
    stdout: Any = _PrintableStream(sys.stdout)
    try:
        with redirect_stdout(stdout):
            yield
    finally:
        logger.handlers = previous_handlers


@contextmanager
def slow_imports() -> Iterator[None]:
    """Speed up a block that imports PyTorch, or may.

    Those imports take seconds, and make objects that last as long as the process. The garbage
    collector is kept from searching them, then and at the exit.
    """
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def console() -> Iterator[None]:
    """Run a command, turning an expected error or an interrupt into a message and exit code."""
    try:
        with terminal_output():
            yield
    except EXPECTED as error:
        print(describe(error), file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt as stop:
        is_clean = isinstance(stop, StopRequested)
        print(stop if is_clean else "Interrupted.", file=sys.stderr)
        sys.exit(128 + getattr(stop, "signal_number", signal.SIGINT))
