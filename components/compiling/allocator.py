"""Keeping freed memory for the next update."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # the numbers of two options of glibc's `mallopt`
MEGABYTE = 1 << 20


@contextmanager
def lean_then_fast() -> Iterator[None]:
    """Have glibc return freed tensors to the system at once in this block, and keep them after it.

    Trials and compiling allocate irregularly, and would leave a heap full of holes. Updates
    allocate the same each time, and faulting those pages in anew can take a quarter of their time.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(MMAP_THRESHOLD, MEGABYTE)
    libc.malloc_trim(0)
    try:
        yield
    finally:
        libc.malloc_trim(0)
        libc.mallopt(MMAP_THRESHOLD, 32 * MEGABYTE)  # the most that it allows
        libc.mallopt(TRIM_THRESHOLD, 1024 * MEGABYTE)
