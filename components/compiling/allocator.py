"""Keeping freed memory for the next update."""

import ctypes
import platform
from functools import cache

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # the numbers of two options of glibc's `mallopt`


@cache
def keep_freed_memory() -> None:
    """Stop glibc from returning an update's tensors to the system, for the rest of the process.

    The next update would fault each page in again, which can take a quarter of its time.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        libc.mallopt(TRIM_THRESHOLD, 1 << 30)
