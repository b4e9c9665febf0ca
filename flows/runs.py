"""A home's runs in the Prefect UI: their names, and how long they stay."""

from datetime import timedelta
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.runtime import flow_run

from flows import dead_runs
from pipeline import days
from pipeline.home import Home

IDLE = "nothing new"

_IDLE_KEPT = timedelta(days=1)
_ENDED = ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]


def tag(home: Home) -> str:
    """Homes that share a server keep apart by it."""
    return f"no2fill-{home.id[:8]}"


def begin(path: Path) -> Home:
    """Open the home, mark this run as its own and alive, and close its runs that have died."""
    home = Home.open(path)
    dead_runs.mark_alive(home, UUID(flow_run.id))
    with get_client(sync_client=True) as client:
        client.update_flow_run(flow_run.id, tags={*flow_run.tags, tag(home)})
    dead_runs.close_marked(home)
    return home


def name_run(name: str) -> None:
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(flow_run.id, name)


def prune(home: Home) -> None:
    dead_runs.close_unmarked(home, tag(home))
    kept = timedelta(days=home.settings.keep_runs_days)
    own: dict[str, Any] = {"tags": {"all_": [tag(home)]}, "state": {"type": {"any_": _ENDED}}}
    for age, which in ((kept, own), (_IDLE_KEPT, own | {"name": {"any_": [IDLE]}})):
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
