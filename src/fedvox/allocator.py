"""Telling Python's collector and glibc what to do with freed memory. Other C libraries are left alone."""

import atexit
import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_IS_GLIBC = platform.libc_ver()[0] == "glibc"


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
