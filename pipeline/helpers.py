"""Processes for work that can crash or hang, or that another core can share."""

import gc
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from functools import cache
from importlib import import_module
from multiprocessing.util import Finalize
from queue import SimpleQueue
from typing import Self, TypeVar

from loky import ProcessPoolExecutor

from pipeline.errors import HelperLostError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each holds up to 0.2 GB, and beyond this many the stages that they cannot share take longest.
_MOST_HELPERS = 4
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Helper:
    """One process. If it is lost, the next call starts another.

    multiprocessing would import this program's main module in it, and under `serve` that is all
    of Prefect.
    """

    def __init__(self, module: str) -> None:
        """It imports `module` as it starts."""
        self._module = module
        self._process: ProcessPoolExecutor | None = None
        self._ready: Future[int] = Future()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def start(self) -> ProcessPoolExecutor:
        """Returns at once, so that its imports can run beside other work."""
        if self._process is None:
            self._process = ProcessPoolExecutor(
                1, initializer=_begin, initargs=(os.getpid(), self._module), env=_ONE_THREAD
            )
            self._ready = self._process.submit(int)
        return self._process

    def call(
        self, function: Callable[..., Result], *arguments: object, seconds: float | None = None
    ) -> Result:
        """Raises TimeoutError after `seconds`, not counting the start of the process."""
        try:
            reply: Future[Result] = self.start().submit(function, *arguments)
            self._ready.result()
            return reply.result(seconds)
        except BrokenExecutor:
            self.end()
            raise HelperLostError("a helper process crashed, or was killed") from None
        except (TimeoutError, KeyboardInterrupt):
            self.end()
            raise

    def end(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            process.shutdown(kill_workers=True)


def cores() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_HELPERS)


@cache
def readers() -> list[Helper]:
    """One for each core, kept until this program ends."""
    team = [Helper("pipeline.intake") for _ in range(cores())]
    for helper in team:
        # If this process is multiprocessing's, it would wait for its children for ever.
        Finalize(None, helper.end, exitpriority=20)
    return team


def start_readers() -> None:
    for helper in readers():
        helper.start()


def share(work: Callable[[Helper, Item], Result], items: Sequence[Item]) -> list[Result]:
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


def _begin(parent: int, module: str) -> None:
    """Leave Ctrl-C to the parent, and end when it does, however it ends.

    An orphan would keep its memory, and its open pipes would keep a killed flow run in its slot.
    """

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.05)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
    gc.set_threshold(200_000)
    import_module(module)
    gc.freeze()
