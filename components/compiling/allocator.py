"""Whether glibc keeps freed memory for reuse. Under another C library, nothing changes.

Updates allocate the same each time, and faulting those pages in anew can take a quarter of their
time. Anything else allocates irregularly, and would leave a heap full of holes.
"""

import ctypes
import platform
from functools import cache

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4  # the numbers of options of `mallopt`
MEGABYTE = 1 << 20
KEEPING = {MMAP_MAX: 0, TRIM_THRESHOLD: -1}
LEAN = {MMAP_MAX: 65_536, MMAP_THRESHOLD: MEGABYTE, TRIM_THRESHOLD: 2 * MEGABYTE}
# Where glibc's own adjustment ends, which the first call of `mallopt` turns off.
USUAL = {MMAP_MAX: 65_536, MMAP_THRESHOLD: 32 * MEGABYTE, TRIM_THRESHOLD: 64 * MEGABYTE}


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def set_allocator(options: dict[int, int]) -> None:
    """Apply `KEEPING`, `LEAN` or `USUAL`. The last two also return what has been kept."""
    if libc := _glibc():
        for option, value in options.items():
            libc.mallopt(option, value)
        if options is not KEEPING:
            libc.malloc_trim(0)
