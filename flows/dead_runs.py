"""Prefect leaves a run as Running for ever if its process is killed. These close such runs."""

import fcntl
import os
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

from pipeline import days
from pipeline.home import Home
from pipeline.servers.process import try_lock

# A run is marked within moments of its start.
_UNMARKED = timedelta(minutes=10)
_UNFINISHED = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}


def mark_alive(home: Home, run_id: UUID) -> None:
    """With a lock that only the end of this process releases."""
    path = _folder(home) / str(run_id)
    if not path.exists():
        descriptor = os.open(path.with_suffix(".partial"), os.O_CREAT | os.O_WRONLY, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        path.with_suffix(".partial").rename(path)


def close_marked(home: Home) -> None:
    for path in _folder(home).glob("*-????????????"):
        with suppress(FileNotFoundError), path.open("r+") as mark:
            if try_lock(mark, fcntl.LOCK_EX):
                _close(UUID(path.name))
                path.unlink()


def close_unmarked(home: Home, tag: str) -> None:
    """Those that were killed before their first line."""
    with get_client(sync_client=True) as client:
        unfinished = client.read_flow_runs(
            flow_run_filter=FlowRunFilter.model_validate(_UNFINISHED)
        )
    for run in unfinished:
        is_own = tag in run.tags if run.tags else run.parameters.get("home") == str(home.path)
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
