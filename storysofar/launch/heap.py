"""Keeps glibc from holding memory that a process no longer uses. Other systems' allocators are left alone."""

import ctypes
import platform
import sys

import psutil

GLIBC_SETTINGS = {
    # Busy threads would get a heap each, which costs memory and page faults, and the GIL leaves it nothing to gain.
    "MALLOC_ARENA_MAX": "1",
    # Each thread would keep up to 230 kB of freed blocks for itself, and a stream has a thread.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_max=128",
}
# Memory that was given back is slower to use again, so a process first has to grow by this much.
GROWTH_BYTES = 4 * 2**20


def give_memory_back() -> None:
    # Elsewhere `libc_ver` opens Python's own program and searches it.
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class Heap:
    """glibc keeps freed memory for later, so a process would stay as large as its busiest moment made it."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._size = 0

    def shrink(self) -> None:
        size = self._process.memory_info().rss
        if size > self._size + GROWTH_BYTES:
            give_memory_back()
            self._size = self._process.memory_info().rss
        self._size = min(self._size, size)
