"""A home's runs in the Prefect UI: their names, and how long they stay."""

import logging
from datetime import timedelta
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.runtime import flow_run

from flows import dead_runs
from flows.memory import reuse_freed_memory
from models.errors import ModelError
from pipeline import days
from pipeline.errors import No2fillError
from pipeline.home import Home

IDLE, FAILED = "nothing new", "failed"

_PREFECT_LOGGERS = ("prefect.flow_runs", "prefect.task_runs", "prefect.engine")
_IDLE_KEPT = timedelta(days=1)
_ENDED = ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]


def tag(home: Home) -> str:
    """Homes that share a server keep apart by it."""
    return f"no2fill-{home.id[:8]}"


def begin(path: Path) -> Home:
    """Mark this run as the home's and as alive, close its runs that have died, and open it."""
    reuse_freed_memory()
    for name in _PREFECT_LOGGERS:
        logging.getLogger(name).addFilter(_without_own_tracebacks)
    home = Home.if_present(path) or Home.open(path)
    dead_runs.mark_alive(home, UUID(flow_run.id))
    with get_client(sync_client=True) as client:
        client.update_flow_run(flow_run.id, tags={*flow_run.tags, tag(home)})
    dead_runs.close_marked(home)
    return Home.open(path)


def _without_own_tracebacks(record: logging.LogRecord) -> bool:
    """This project's errors say their cause in a line, and the flow's logger says that line."""
    if record.exc_info and isinstance(record.exc_info[1], No2fillError | ModelError):
        record.exc_info = None
        return record.name == _PREFECT_LOGGERS[0]
    return True


def name_run(name: str) -> None:
    """A name that has no days in it says its flow, which the UI's list of runs leaves out."""
    whole = f"{flow_run.flow_name}: {name}" if name in (IDLE, FAILED) else name
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(flow_run.id, whole)


def prune(home: Home) -> None:
    dead_runs.close_unmarked(home, tag(home))
    kept = timedelta(days=home.settings.keep_runs_days)
    own: dict[str, Any] = {"tags": {"all_": [tag(home)]}, "state": {"type": {"any_": _ENDED}}}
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
