"""Gives memory back to Linux. Elsewhere these do nothing."""

import ctypes
import mmap
import platform

import numpy as np

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def discard(array: np.ndarray) -> None:
    """For an array whose content is never read again, but is part of a block that must stay."""
    skipped = -array.ctypes.data % mmap.PAGESIZE
    length = (array.nbytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
    if _libc and length > 0:
        start = ctypes.c_void_p(array.ctypes.data + skipped)
        _libc.madvise(start, ctypes.c_size_t(length), mmap.MADV_DONTNEED)


def trim() -> None:
    """Or what one scene freed would stay in the heap for good."""
    if _libc:
        _libc.malloc_trim(0)
