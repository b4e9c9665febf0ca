"""Makes this process reuse the memory that it frees."""

import ctypes

# The numbers of these options in glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4
_NEVER = -1


def reuse_freed_memory() -> None:
    """glibc maps each large array afresh, which on a fine grid takes a third of a fill's time.

    Not on import: Dask pauses a worker until it gives memory back.
    """
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, _NEVER)
