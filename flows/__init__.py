"""The Prefect flows, their schedules and the command line."""

import atexit
import ctypes
import gc
import os
import sys

# These are the options' numbers in glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
_NEVER = -1

# Imports make many objects, none of which becomes garbage. Running the collector over them, at the
# start and again at exit, would cost a second of every command and scheduled run.
gc.set_threshold(1_000_000)
# After each matrix product, numpy's threads would spin on the cores that torch needs next.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# This gives torch's tensors huge pages, which are far quicker to map.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


@atexit.register
def _skip_the_last_collection() -> None:
    # torch imports triton when it trains, and triton prints pages of warnings unless collected.
    if "triton" not in sys.modules:
        gc.freeze()


def reuse_freed_memory() -> None:
    """Stops glibc from mapping each large array afresh, which takes a third of a large fill's time.

    This is not done on import, because Dask pauses a worker that does not give memory back.
    """
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    # Otherwise each thread would keep what it had freed for itself.
    libc.mallopt(_ARENA_MAX, 1)
    libc.mallopt(_TRIM_THRESHOLD, _NEVER)
