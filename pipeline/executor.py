"""Who carries out the stages of a run: the workers that compute, and the threads that wait."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import copy_context
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import Protocol

from models.interface import OnStep
from pipeline import tasks
from pipeline.core import workers
from pipeline.fill.filler import SHARED_WINDOW_CELLS
from pipeline.home.folder import Home
from pipeline.publish.maps import Change


class Workers(Protocol):
    """Each call blocks, and may come from any thread."""

    @property
    def count(self) -> int: ...

    def call[Result](self, function: Callable[..., Result], *args: object) -> Result: ...

    def fill(self, task: tasks.TileTask) -> set[date]: ...

    def encode[Result](self, function: Callable[..., Result], *args: object) -> Result:
        """Runs a light task whose result is large."""

    def stop(self) -> None:
        """Makes the calls that are under way, and all later ones, fail at once."""


class LocalWorkers:
    """These are this machine's worker processes."""

    def __init__(self) -> None:
        self.count = workers.cores()
        self._large_window, self._is_stopped = threading.Lock(), False

    def call[Result](self, function: Callable[..., Result], *args: object) -> Result:
        with workers.borrowed() as worker:
            if self._is_stopped:
                raise CancelledError
            return worker.call(function, *args)

    def fill(self, task: tasks.TileTask) -> set[date]:
        is_large = task.tile.cells > SHARED_WINDOW_CELLS
        threads = workers.all_cores() if is_large else workers.all_cores() // self.count
        with self._large_window if is_large else nullcontext():
            return self.call(tasks.fill, task, threads)

    def encode[Result](self, function: Callable[..., Result], *args: object) -> Result:
        return function(*args)

    def stop(self) -> None:
        self._is_stopped = True
        workers.interrupt_borrowed()


@dataclass
class Executor:
    """Runs the stages of a job, and notes what they did to each day.

    The flows have a subclass that makes each stage a Prefect task, and can use a Dask cluster.
    """

    on_step: OnStep = lambda *_: None
    changes: dict[date, Change] = field(default_factory=dict)

    def run[Result](self, name: str, function: Callable[..., Result], *args: object) -> Result:  # noqa: ARG002
        return function(*args)

    def announce(self, words: str) -> None:
        """Says something that should not wait for the run's summary."""
        logging.getLogger(__name__).info(words)

    def workers(self, home: Home, batches: int) -> AbstractContextManager[Workers]:  # noqa: ARG002
        return nullcontext(LocalWorkers())


@contextmanager
def threads_for(own: Workers, count: int) -> Iterator[ThreadPoolExecutor]:
    """The threads see the flow run. After a failure or Ctrl-C, no thread or worker goes on."""
    variables = dict(copy_context())

    def inherit() -> None:
        for variable, value in variables.items():
            variable.set(value)

    with ThreadPoolExecutor(count, initializer=inherit) as threads:
        try:
            yield threads
        except BaseException:
            threads.shutdown(wait=False, cancel_futures=True)
            own.stop()
            raise


def side_by_side[Result](calls: Iterable[partial[Result]], at_once: int) -> list[Result]:
    with ThreadPoolExecutor(at_once) as threads:
        return list(threads.map(lambda call: call(), calls))
