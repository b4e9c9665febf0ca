"""Runs the workers' tasks on a Dask cluster, which gets no home folder, database or login."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version
from typing import Any, cast
from uuid import uuid4

from pipeline import tasks
from pipeline.core.errors import ServerError, SettingsError, StorageError
from pipeline.core.files import is_remote
from pipeline.core.workers import with_its_traceback
from pipeline.home.folder import Home

try:
    import distributed
except ImportError:
    raise SettingsError("dask_url needs the `cluster` extra: pip install '.[cluster]'") from None


_CONNECT_SECONDS = 15
_LOOK_SECONDS = 2
# This is long enough for a worker to restart. There must be a limit, since polls wait meanwhile.
_NO_WORKER_SECONDS = 120


@dataclass
class Cluster:
    client: distributed.Client
    count: int
    is_stopped: bool = False

    def call[Result](self, function: Callable[..., Result], *args: object) -> Result:
        """If a worker is lost, Dask gives its tasks to the others."""
        with _explaining():
            future = self.client.submit(
                _Task(function, args), key=f"{function.__name__}-{uuid4().hex}"
            )
            while not (self.is_stopped or _is_done(future)):
                self.client.wait_for_workers(1, _NO_WORKER_SECONDS)
            result, error = (None, CancelledError()) if self.is_stopped else future.result()
        if error:
            raise error
        return cast("Result", result)

    def fill(self, task: tasks.TileTask) -> set[date]:
        return self.call(tasks.fill, task, None)

    encode = call

    def stop(self) -> None:
        self.is_stopped = True


@dataclass(frozen=True, repr=False)
class _Task:
    """Hides the arguments from Dask, which would search them, and log them on a failure."""

    function: Callable[..., Any]
    args: tuple[object, ...]

    def __call__(self) -> tuple[Any, Exception | None]:
        try:
            return self.function(*self.args), None
        except StorageError as error:
            return None, StorageError(
                f"a Dask worker {error}; its login must read inputs_url, and write zarr_url"
            )
        except Exception as error:  # noqa: BLE001
            return None, with_its_traceback(error)


@contextmanager
def open_cluster(home: Home) -> Iterator[Cluster]:
    with _explaining():
        client = distributed.Client(
            home.settings.dask_url, timeout=_CONNECT_SECONDS, set_as_default=False
        )
    with client:
        with _explaining():
            client.wait_for_workers(1, _NO_WORKER_SECONDS)
            versions = client.run(version, "no2fill", on_error="return")
            sees_home = client.run(os.path.isdir, str(home.path))
            threads = sum(client.nthreads().values())
        if not (all(sees_home.values()) or (home.settings.inputs_url and is_remote(home.zarr_url))):
            raise SettingsError(f"Dask's workers lack {home.path}; set inputs_url and zarr_url")
        if other := [name for name, each in versions.items() if each != version("no2fill")]:
            raise ServerError(f"the Dask worker {other[0]} lacks no2fill {version('no2fill')}")
        yield Cluster(client, threads)


def _is_done(future: distributed.Future[Any]) -> bool:
    try:
        with future.client.as_current():
            distributed.wait(future, _LOOK_SECONDS)
    except TimeoutError:
        return False
    return True


@contextmanager
def _explaining() -> Iterator[None]:
    """Blames any error on the cluster, since a task's own errors come back in its result."""
    try:
        yield
    except Exception as error:  # noqa: BLE001
        cause = error if isinstance(error, OSError) else type(error).__name__
        raise ServerError(
            f"the Dask cluster at dask_url cannot be used ({cause}); the days stay queued"
        ) from None
