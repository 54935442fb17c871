"""Atomic file writes, and checks of format versions and checksums."""

import hashlib
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from offbeat.components.errors import DataError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block succeeds. One writer at a time."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomic(path: Path, content: str | bytes) -> None:
    """Write `content` to `path` atomically."""
    with atomic(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_version(path: Path, found: object, known: int) -> None:
    """Raise `DataError` unless the format version `found` is from 1 to `known`, the newest."""
    if found not in range(1, known + 1):
        raise DataError(
            f"{path} has format version {found}, and this Offbeat reads up to {known}. "
            "Upgrade Offbeat to open it."
        )


def with_checksum(content: Mapping[str, Any], payload: Iterable[Any] = ()) -> dict[str, Any]:
    """Return JSON `content` with a CRC-32 of itself and of the byte buffers in `payload`."""
    checksum = zlib.crc32(json.dumps(content).encode())
    for buffer in payload:
        checksum = zlib.crc32(buffer, checksum)
    return {**content, "checksum": checksum}


def verified(stored: Mapping[str, Any], payload: Iterable[Any] = ()) -> dict[str, Any]:
    """Verify and remove the checksum, or raise `ValueError`. Files from before 0.4 have none."""
    content = {key: value for key, value in dict(stored).items() if key != "checksum"}
    if "checksum" in stored and with_checksum(content, payload)["checksum"] != stored["checksum"]:
        raise ValueError("it does not match its checksum")
    return content
