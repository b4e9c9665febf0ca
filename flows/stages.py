"""Makes a function a timed Prefect task."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run

_seconds: ContextVar[dict[str, float]] = ContextVar("seconds")


def stage[**Arguments, Result](function: Callable[Arguments, Result]) -> Task[Arguments, Result]:
    @wraps(function)
    def timed(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with _counted():
            return function(*arguments, **options)

    # The stores remember what is done, so Prefect need not hash arguments or keep results.
    return task(cache_policy=NO_CACHE, persist_result=False)(timed)


@contextmanager
def timing(seconds: dict[str, float]) -> Iterator[None]:
    """Add up each stage's time in `seconds`."""
    token = _seconds.set(seconds)
    try:
        yield
    finally:
        _seconds.reset(token)


@contextmanager
def _counted() -> Iterator[None]:
    """Apart from `stage`, whose inner function Dask pickles with all that it names."""
    seconds, name, start = _seconds.get({}), task_run.task_name, time.monotonic()
    try:
        yield
    finally:
        seconds[name] = seconds.get(name, 0) + time.monotonic() - start
