"""What runs when: Prefect flows, their schedule and the command line."""

import atexit
import gc

# Imports make many objects, all lasting. Collecting among them, on the way in and again on the way
# out, would cost a second of every command and scheduled run.
gc.set_threshold(200_000)
atexit.register(gc.freeze)
