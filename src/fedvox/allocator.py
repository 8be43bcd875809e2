"""Telling Python's collector and glibc what to do with freed memory. Other C libraries are left alone."""

import atexit
import ctypes
import gc
import platform
import time

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_IS_GLIBC = platform.libc_ver()[0] == "glibc"
_SECONDS_BETWEEN_RETURNS = 20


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


class OccasionalReturn:
    """`return_freed_memory` for a loop whose steps may be too short to repay the page faults that follow."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self) -> None:
        if time.monotonic() - self._last > _SECONDS_BETWEEN_RETURNS:
            return_freed_memory()
            self._last = time.monotonic()
