"""Makes this process reuse the memory that it frees."""

import ctypes
import os

# The numbers of these options in glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4
_NEVER = -1


def reuse_freed_memory() -> None:
    """glibc maps each large array afresh. On a fine grid, that takes a third of a fill's time."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, _NEVER)
    # Huge pages for torch's tensors, which it reads at its first allocation.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
