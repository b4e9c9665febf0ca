"""What runs when: Prefect flows, their schedule and the command line."""

import atexit
import gc
import os

# Imports make many objects, all lasting. Collecting among them, on the way in and again on the way
# out, would cost a second of every command and scheduled run.
gc.set_threshold(200_000)
atexit.register(gc.freeze)
# After each product, numpy's threads would spin on the cores that torch needs next.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Huge pages for torch's tensors, which are far quicker to map.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
