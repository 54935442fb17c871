"""How commands talk: notes on stderr, and one message with no traceback for a user's mistake."""

import errno
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from offbeat.components.errors import OffbeatError, StopRequested

EXPECTED = (OffbeatError, OSError)


def describe(error: Exception) -> str:
    if not isinstance(error, OSError):
        return f"Error: {error}"
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"Error: the disk is full ({error}). Make room, then run the same command again."
    return f"Error: {error}. Check the path and its permissions."


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


@contextmanager
def notes_on_stderr() -> Iterator[None]:
    logger = logging.getLogger("offbeat")
    before = logger.handlers
    logger.setLevel(logging.INFO)
    logger.handlers = [_AboveProgressBar()]
    try:
        yield
    finally:
        logger.handlers = before


@contextmanager
def console() -> Iterator[None]:
    try:
        with notes_on_stderr():
            yield
    except EXPECTED as error:
        print(describe(error), file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt as stop:
        is_clean = isinstance(stop, StopRequested)
        print(stop if is_clean else "Interrupted.", file=sys.stderr)
        sys.exit(128 + getattr(stop, "signal_number", signal.SIGINT))
