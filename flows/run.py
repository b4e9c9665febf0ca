"""What every flow run shares: its name and tag, its timed stages, and its clean-up."""

import fcntl
import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from functools import wraps
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

import httpx
from prefect import Flow, Task, flow, get_client, get_run_logger, tags, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelled, Crashed, Failed

from flows import reuse_freed_memory
from pipeline.core import days
from pipeline.core.errors import AlertError, HomeError, No2fillError, ServerError, SkippedError
from pipeline.home.folder import Home, default_path
from pipeline.publish.maps import newest_day
from pipeline.stores.database import open_database
from pipeline.stores.servers import try_lock

IDLE = "nothing new"
# A run with this tag changed nothing, and is deleted after a day.
IDLE_TAG = "idle"

_TAG_PREFIX = "no2fill-"
_PREFECT_LOGGERS = ("prefect.flow_runs", "prefect.task_runs", "prefect.engine")
_IDLE_KEPT = timedelta(days=1)
_ENDED = ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]

_home_path: ContextVar[Path] = ContextVar("home_path")
_seconds: ContextVar[dict[str, float]] = ContextVar("seconds")

# A run marks itself as alive as it starts, so one that is unmarked for this long was killed.
_UNMARKED = timedelta(minutes=10)
_UNFINISHED: dict[str, Any] = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}


def home_tag(home: Home) -> str:
    """The tag tells apart the runs of homes that share a Prefect server."""
    return f"{_TAG_PREFIX}{home.id[:8]}"


def home_flow[**Arguments](
    run_name: str,
) -> Callable[[Callable[Arguments, str]], Flow[Arguments, str]]:
    """Makes a flow whose expected failures show as one plain reason, and not as a crash."""

    def decorate(function: Callable[Arguments, str]) -> Flow[Arguments, str]:
        @wraps(function)
        def explained(*arguments: Arguments.args, **options: Arguments.kwargs) -> Any:
            for name in _PREFECT_LOGGERS:
                logging.getLogger(name).addFilter(_in_plain_words)
            try:
                return function(*arguments, **options)
            except SkippedError as error:
                return Cancelled(name="Skipped", message=str(error), data=error)
            except AlertError as error:
                return Failed(name="Alert", message=str(error), data=error)
            except (No2fillError, OSError) as error:
                get_run_logger().error("%s", error)
                return Failed(message=str(error), data=error)

        return flow(persist_result=False, flow_run_name=run_name)(explained)

    return decorate


def run_flow(function: Flow[..., str], home: Home, *arguments: object, **options: object) -> str:
    """Runs a flow in this process. A scheduled run finds its home in `NO2FILL_HOME` instead."""
    # The run has no id yet, and the process could be killed before it marks the run as alive.
    _mark_alive(home, mark := uuid4())
    try:
        with _home_path.set(home.path), tags(home_tag(home), _process_tag(mark)):
            return function(*arguments, **options)
    except httpx.TransportError as error:
        raise ServerError(
            f"Prefect stopped answering ({type(error).__name__}). Nothing is lost; run the command "
            "again to finish it"
        ) from None


def home_path() -> Path:
    """The home is no parameter, since a typing mistake in a run's form would choose another."""
    return _home_path.get(None) or default_path()


def begin_run() -> Home:
    """Tags this run and marks it as alive, closes the runs that have died, and opens the home."""
    reuse_freed_memory()
    home = Home.existing(home_path())
    if home_tag(home) not in flow_run.tags:
        if any(re.fullmatch(f"{_TAG_PREFIX}[0-9a-f]{{8}}", each) for each in flow_run.tags):
            raise HomeError(f"this run is not for {home.path}; give each home its own work pool")
        with get_client(sync_client=True) as client:
            client.update_flow_run(flow_run.id, tags={*flow_run.tags, home_tag(home)})
    _mark_alive(home, UUID(flow_run.id))
    _close_marked(home)
    return Home.open(home.path)


def _in_plain_words(record: logging.LogRecord) -> bool:
    """Drops Prefect's tracebacks and repeats of an expected failure, and calls no stop a crash."""
    if record.exc_info:
        return not isinstance(record.exc_info[1], No2fillError | OSError)
    if re.match("Crash detected! Execution was aborted by", message := record.getMessage()):
        record.msg, record.args = "This run was stopped. The next one finishes its work.", ()
        return record.name == _PREFECT_LOGGERS[0]
    return not re.match("Finished in state (Failed|Running|Crashed|Alert|Skipped)", message)


def name_run(name: str) -> None:
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(flow_run.id, name)


def name_idle_run(home: Home, what_happened: str = IDLE) -> None:
    """The name starts with the flow, which the UI's list of runs does not show."""
    name = f"{flow_run.flow_name}: {what_happened}{newest_map(home)}"
    with get_client(sync_client=True) as client:
        own_tags = {*flow_run.tags, home_tag(home), IDLE_TAG}
        client.update_flow_run(flow_run.id, name=name, tags=own_tags)


def newest_map(home: Home) -> str:
    """Gives the end of the name of a run that would otherwise bury the last one that published."""
    with (
        suppress(No2fillError),
        open_database(Home.open(home.path)) as engine,
        engine.connect() as connection,
    ):
        return f"; newest map {newest}" if (newest := newest_day(connection)) else "; no map yet"
    return ""


def prune_runs(home: Home) -> None:
    _close_unmarked(home)
    kept = timedelta(days=home.settings.keep_runs_days)
    own: dict[str, Any] = {"tags": {"all_": [home_tag(home)]}, "state": {"type": {"any_": _ENDED}}}
    for age, which in (
        (kept, own),
        (_IDLE_KEPT, own | {"tags": {"all_": [home_tag(home), IDLE_TAG]}}),
    ):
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
        seconds, start = _seconds.get({}), time.monotonic()
        try:
            return function(*arguments, **options)
        finally:
            seconds[name] = seconds.get(name, 0) + time.monotonic() - start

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
    which = FlowRunFilter.model_validate(_UNFINISHED | {"tags": {"all_": [home_tag(home)]}})
    with get_client(sync_client=True) as client:
        while page := client.read_flow_runs(flow_run_filter=which, offset=len(unfinished)):
            unfinished += page
    for run in unfinished:
        is_old = run.state is not None and days.now() - run.state.timestamp > _UNMARKED
        if is_old and not (_folder(home) / str(run.id)).exists():
            _close(run.id)


def _close(mark: UUID) -> None:
    """`mark` is the id of a run, or the mark of the command that started it."""
    own = {"operator": "or_", "id": {"any_": [mark]}, "tags": {"all_": [_process_tag(mark)]}}
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        for run in client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(own)):
            if run.state is None or not run.state.is_final():
                client.set_flow_run_state(run.id, Crashed(message="Its process was killed."))


def _process_tag(mark: UUID) -> str:
    return f"process-{mark.hex[:12]}"


def _folder(home: Home) -> Path:
    (home.servers / "runs").mkdir(exist_ok=True)
    return home.servers / "runs"
