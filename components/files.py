"""Writing files whole or not at all, and checking their versions."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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


def write_whole(path: Path, content: str | bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_version(path: Path, found: object, known: int) -> None:
    """`known` is the newest. Every earlier version is read too."""
    if found not in range(1, known + 1):
        raise DataError(
            f"{path} has format version {found}, and this Offbeat reads up to {known}. "
            "Upgrade Offbeat to open it."
        )
