"""The helpers that check and regrid inputs, one for each core."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from queue import SimpleQueue

from pipeline.helpers import Helper

# Each holds up to 0.2 GB, and beyond this many the stages that they cannot share take longest.
_MOST_READERS = 4


def cores() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_READERS)


@cache
def readers() -> list[Helper]:
    """One for each core, kept until this program ends."""
    return [Helper("pipeline.inputs.intake") for _ in range(cores())]


def start_readers() -> None:
    for helper in readers():
        helper.start()


def share[Item, Result](
    work: Callable[[Helper, Item], Result], items: Sequence[Item]
) -> list[Result]:
    """`work` on each item, with a reader to itself meanwhile."""
    idle = SimpleQueue[Helper]()
    for helper in readers():
        idle.put(helper)

    def borrowing(item: Item) -> Result:
        helper = idle.get()
        try:
            return work(helper, item)
        finally:
            idle.put(helper)

    with ThreadPoolExecutor(cores()) as threads:
        try:
            return list(threads.map(borrowing, items))
        except KeyboardInterrupt:
            for helper in readers():
                helper.end()
            raise
