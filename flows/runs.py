"""A home's runs in the Prefect UI: their names, and how long they stay."""

from datetime import timedelta
from typing import Any

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.runtime import flow_run

from pipeline import days
from pipeline.home import Home

IDLE = "nothing new"

_IDLE_KEPT = timedelta(days=1)
_ENDED = ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]


def tag(home: Home) -> str:
    """Homes that share a server keep apart by it."""
    return f"no2fill-{home.id[:8]}"


def name_run(home: Home, name: str | None) -> None:
    """Also marks the run as this home's. None leaves its name as it is."""
    with get_client(sync_client=True) as client:
        client.update_flow_run(flow_run.id, name=name, tags={*flow_run.tags, tag(home)})


def prune(home: Home) -> None:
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
