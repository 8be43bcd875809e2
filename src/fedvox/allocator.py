"""Telling Python's collector and glibc what to do with freed memory. Other C libraries are left alone."""

import atexit
import ctypes
import gc
import mmap
import platform
from pathlib import Path

from fedvox.throttle import Throttle

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_IS_GLIBC = platform.libc_ver()[0] == "glibc"
_SECONDS_BETWEEN_RETURNS, _MOST_GROWTH_BYTES = 20, 3 << 29


def collect_garbage_less_often() -> None:
    """For fedvox's own processes. Searching the objects of torch and transformers for cycles takes a fifth
    of the time of importing them, and again most of the time of exiting."""
    gc.set_threshold(5000, 10, 100)
    atexit.register(gc.freeze)


def keep_freed_memory() -> None:
    """Keep freed memory in the process, so that the next step's tensors cause no new page faults."""
    if _IS_GLIBC:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


def return_freed_memory() -> None:
    """Give freed memory back to the kernel. Tensors of varying sizes fragment the heap over long audio."""
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


class MemoryReturns:
    """Returns freed memory now and then, and at once when the process has grown by 1.5 GiB.

    Doing it after every step would not repay the page faults that follow.
    """

    def __init__(self) -> None:
        self._throttle, self._bytes_after_return = Throttle(_SECONDS_BETWEEN_RETURNS), 0

    def after_step(self) -> None:
        if self._throttle.due() or _own_resident_bytes() > self._bytes_after_return + _MOST_GROWTH_BYTES:
            return_freed_memory()
            self._bytes_after_return = _own_resident_bytes()


def _own_resident_bytes() -> int:
    """Without the pages of mapped files, such as a seed model's weights."""
    if not _IS_GLIBC:
        return 0
    _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - shared) * mmap.PAGESIZE
