"""Download one URL to a file, resuming when the connection breaks."""

import logging
import os
import time
from http import HTTPStatus
from pathlib import Path

import requests

from offbeat.components.errors import DataError
from offbeat.components.progress import progress_bar

TIMEOUT = (3, 60)  # seconds to connect, and seconds of silence
PAUSES = (1, 2, 4, 8, 16)  # seconds before each retry; progress restarts the series
CHUNK_BYTES = 2**16
TEMPORARY_STATUSES = {408, 429, 500, 502, 503, 504}

logger = logging.getLogger(__name__)


class TransferError(DataError):
    """A host did not deliver the file. The message is the reason alone."""


def transfer(url: str, path: Path) -> None:
    """Download `url` into `path`, resuming after the bytes that `path` already holds.

    A broken connection or a busy server is retried. A host that has never answered is not, so a
    machine with no network fails at once.
    """
    has_answered, pauses, most_bytes = False, list(PAUSES), _size(path)
    while True:
        headers = {"Range": f"bytes={_size(path)}-", "Accept-Encoding": "identity"}
        try:
            with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
                has_answered = True
                _write(response, path)
                return
        except requests.RequestException as error:
            status = None if error.response is None else error.response.status_code
            reason = f"HTTP {status}" if status else type(error).__name__
            if _size(path) > most_bytes:
                pauses, most_bytes = list(PAUSES), _size(path)
            is_temporary = status in TEMPORARY_STATUSES if status else has_answered
            if not (is_temporary and pauses):
                raise TransferError(reason) from error
            logger.info("The download broke off (%s). Trying again in %d s.", reason, pauses[0])
            time.sleep(pauses.pop(0))


def _write(response: requests.Response, path: Path) -> None:
    """Append a response's body to `path`, or start anew if the server sent the whole file."""
    if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and path.exists():
        return  # no bytes are left
    response.raise_for_status()
    offset = _size(path) if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
    length = response.headers.get("Content-Length", "")
    total = offset + int(length) if length.isdecimal() else None
    with (
        path.open("ab" if offset else "wb") as file,
        progress_bar("Downloading", "B", total, done=offset) as bar,
    ):
        bar.unit_scale = True
        for chunk in response.iter_content(CHUNK_BYTES):
            bar.update(file.write(chunk))
        file.flush()
        os.fsync(file.fileno())


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
