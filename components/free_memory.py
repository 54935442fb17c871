"""Refusing work that cannot fit in memory, before it starts."""

from collections.abc import Iterator
from pathlib import Path

import psutil

from offbeat.components.errors import OffbeatError

PROCESS_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# For each version of cgroups: the memory controller's name, its folder under the root, the file
# that holds the limit, and the line of `memory.stat` that counts use without the file cache.
CGROUP_VERSIONS = (
    ("", ".", "memory.max", "anon"),
    ("memory", "memory", "memory.limit_in_bytes", "total_rss"),
)


def free_memory() -> int:
    """Return the bytes of main memory that this process can still take.

    On Linux this respects `ulimit -v` and cgroups, through which Slurm and containers set limits.
    """
    free: list[int] = [psutil.virtual_memory().available]
    if psutil.LINUX:
        free += [*_free_in_cgroups(), *_free_address_space()]
    return max(0, min(free))


def _free_in_cgroups() -> Iterator[int]:
    """Yield what is left under each limit on this process's cgroup and on its ancestors."""
    for line in _read(PROCESS_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        cgroup = Path(path.lstrip("/"))
        for controller, mount, limit_file, usage_key in CGROUP_VERSIONS:
            if controller not in controllers.split(","):
                continue
            for ancestor in (cgroup, *cgroup.parents):
                folder = CGROUP_ROOT / mount / ancestor
                if (limit := _read(folder / limit_file).strip()).isdigit():
                    usage = dict(map(str.split, _read(folder / "memory.stat").splitlines()))
                    yield int(limit) - int(usage.get(usage_key, psutil.Process().memory_info().rss))


def _free_address_space() -> Iterator[int]:
    """Yield what is left under `ulimit -v`, if it is set."""
    process = psutil.Process()
    limit, _ = process.rlimit(psutil.RLIMIT_AS)
    if limit != psutil.RLIM_INFINITY:
        yield limit - process.memory_info().vms


def _read(path: Path) -> str:
    """Return a file's text, or none: a container sees only a part of the cgroup tree."""
    try:
        return path.read_text()
    except OSError:
        return ""


def require_memory(needed: int, free: int, *, what: str, fix: str) -> None:
    if needed > free:
        raise OffbeatError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB "
            f"is free. {fix}"
        )
