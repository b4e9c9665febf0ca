"""What every flow run shares: its name and tag, its timed stages, and its clean-up."""

import fcntl
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from functools import wraps
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import Task, get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run, task_run
from prefect.states import Crashed

from flows import reuse_freed_memory
from pipeline.core import days
from pipeline.core.errors import No2fillError
from pipeline.home.folder import Home
from pipeline.stores.servers import try_lock

IDLE, FAILED = "nothing new", "failed"

_PREFECT_LOGGERS = ("prefect.flow_runs", "prefect.task_runs", "prefect.engine")
_IDLE_KEPT = timedelta(days=1)
_ENDED = ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]

_seconds: ContextVar[dict[str, float]] = ContextVar("seconds")

# A run marks itself as alive as it starts, so one that is unmarked for this long was killed.
_UNMARKED = timedelta(minutes=10)
_UNFINISHED = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}


def home_tag(home: Home) -> str:
    """The tag tells apart the runs of homes that share a Prefect server."""
    return f"no2fill-{home.id[:8]}"


def begin_run(path: Path) -> Home:
    """Tags this run and marks it as alive, closes the runs that have died, and opens the home."""
    reuse_freed_memory()
    for name in _PREFECT_LOGGERS:
        logging.getLogger(name).addFilter(_without_own_tracebacks)
    home = Home.if_present(path) or Home.open(path)
    _mark_alive(home, UUID(flow_run.id))
    with get_client(sync_client=True) as client:
        client.update_flow_run(flow_run.id, tags={*flow_run.tags, home_tag(home)})
    _close_marked(home)
    return Home.open(path)


def _without_own_tracebacks(record: logging.LogRecord) -> bool:
    """Logs this project's errors once and without a traceback, since their message says enough."""
    if record.exc_info and isinstance(record.exc_info[1], No2fillError):
        record.exc_info = None
        return record.name == _PREFECT_LOGGERS[0]
    return True


def name_run(name: str) -> None:
    """An idle or failed run's name includes its flow, which the UI's list of runs does not show."""
    whole = f"{flow_run.flow_name}: {name}" if name in (IDLE, FAILED) else name
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(flow_run.id, whole)


def prune_runs(home: Home) -> None:
    _close_unmarked(home)
    kept = timedelta(days=home.settings.keep_runs_days)
    own: dict[str, Any] = {"tags": {"all_": [home_tag(home)]}, "state": {"type": {"any_": _ENDED}}}
    for age, which in ((kept, own), (_IDLE_KEPT, own | {"name": {"like_": IDLE}})):
        delete_runs(which | {"expected_start_time": {"before_": days.now() - age}})


def delete_runs(which: dict[str, Any]) -> None:
    chosen = FlowRunFilter.model_validate(which)
    with get_client(sync_client=True) as client:
        # Prefect would keep the artifacts of a deleted run.
        while artifacts := client.read_artifacts(flow_run_filter=chosen):
            for artifact in artifacts:
                client.delete_artifact(artifact.id)
        while runs := client.read_flow_runs(flow_run_filter=chosen):
            for run in runs:
                client.delete_flow_run(run.id)


def stage[**Arguments, Result](
    name: str, function: Callable[Arguments, Result]
) -> Task[Arguments, Result]:
    """Makes the function a Prefect task, whose time is added up under `name`."""

    @wraps(function)
    def timed(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with _counted():
            return function(*arguments, **options)

    # The stores remember what is done, so Prefect need not hash arguments or keep results.
    return task(name=name, cache_policy=NO_CACHE, persist_result=False)(timed)


@contextmanager
def timing(seconds: dict[str, float]) -> Iterator[None]:
    """Adds up the time of each stage that runs inside the block in `seconds`."""
    token = _seconds.set(seconds)
    try:
        yield
    finally:
        _seconds.reset(token)


@contextmanager
def _counted() -> Iterator[None]:
    """Times a stage. It is outside `stage`, whose inner function Dask pickles with its globals."""
    seconds, name, start = _seconds.get({}), task_run.task_name, time.monotonic()
    try:
        yield
    finally:
        seconds[name] = seconds.get(name, 0) + time.monotonic() - start


def _mark_alive(home: Home, run_id: UUID) -> None:
    """Takes a lock on the run's file, which only the end of this process releases."""
    path = _folder(home) / str(run_id)
    if not path.exists():
        descriptor = os.open(path.with_suffix(".partial"), os.O_CREAT | os.O_WRONLY, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        path.with_suffix(".partial").rename(path)


def _close_marked(home: Home) -> None:
    for path in _folder(home).glob("*-????????????"):
        with suppress(FileNotFoundError), path.open("r+") as mark:
            if try_lock(mark, fcntl.LOCK_EX):
                _close(UUID(path.name))
                path.unlink()


def _close_unmarked(home: Home) -> None:
    """Closes the flow runs that were killed before they could mark themselves as alive."""
    unfinished: list[FlowRun] = []
    which = FlowRunFilter.model_validate(_UNFINISHED)
    with get_client(sync_client=True) as client:
        while page := client.read_flow_runs(flow_run_filter=which, offset=len(unfinished)):
            unfinished += page
    for run in unfinished:
        is_own = home_tag(home) in run.tags or (
            not run.tags and run.parameters.get("home") == str(home.path)
        )
        is_old = run.state is not None and days.now() - run.state.timestamp > _UNMARKED
        if is_own and is_old and not (_folder(home) / str(run.id)).exists():
            _close(run.id)


def _close(run_id: UUID) -> None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        state = client.read_flow_run(run_id).state
        if state is None or not state.is_final():
            client.set_flow_run_state(run_id, Crashed(message="Its process was killed."))


def _folder(home: Home) -> Path:
    (home.servers / "runs").mkdir(exist_ok=True)
    return home.servers / "runs"
