"""Refusing work that cannot fit in memory, before it starts."""

from pathlib import Path

import psutil

from offbeat.components.errors import OffbeatError

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_memory() -> int:
    """Bytes of main memory that this process can still take."""
    free: int = psutil.virtual_memory().available
    if CONTAINER_LIMIT.exists() and (limit := CONTAINER_LIMIT.read_text().strip()).isdigit():
        free = min(free, int(limit) - psutil.Process().memory_info().rss)
    return free


def require_memory(needed: int, free: int, *, what: str, fix: str) -> None:
    if needed > free:
        raise OffbeatError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB "
            f"is free. {fix}"
        )
