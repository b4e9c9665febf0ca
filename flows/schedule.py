"""Deploys the flows and runs them until stopped."""

import tempfile
from contextlib import chdir
from datetime import timedelta
from typing import cast
from uuid import UUID

from prefect import get_client, serve
from prefect.client.schemas.filters import FlowRunFilter
from prefect.deployments.runner import RunnerDeployment
from prefect.types.entrypoint import EntrypointType

from flows.fetch import backfill, poll
from pipeline import days
from pipeline.home import Home

# A poll, and beside it a backfill that an operator started in the UI.
_RUNS_AT_ONCE = 2


def serve_flows(home: Home) -> None:
    """Poll now and then on the schedule. Homes that share a server keep apart by their ids."""
    name, parameters = f"no2fill-{home.id[:8]}", {"home": str(home.path)}
    intervals = ((poll, timedelta(minutes=home.settings.poll_minutes)), (backfill, None))
    polling, backfilling = (
        cast(
            "RunnerDeployment",
            flow.to_deployment(
                name,
                interval=interval,
                parameters=parameters,
                paused=False,
                entrypoint_type=EntrypointType.MODULE_PATH,
            ),
        )
        for flow, interval in intervals
    )
    _replace_overdue_runs(cast("UUID", polling.apply()))
    # Prefect's runner makes runner_storage/ in the temporary folder. In /tmp, the first user to
    # do so would lock out all others.
    tempfile.tempdir = str(home.servers)
    # Runs import `models` and `pipeline`, which a user's working folder could shadow.
    with chdir(home.servers):
        serve(polling, backfilling, print_starting_message=False, limit=_RUNS_AT_ONCE)


def _replace_overdue_runs(deployment: UUID) -> None:
    """One poll catches up, however many were scheduled while nothing served them."""
    overdue = FlowRunFilter.model_validate(
        {
            "deployment_id": {"any_": [deployment]},
            "state": {"type": {"any_": ["SCHEDULED"]}},
            "expected_start_time": {"before_": days.now()},
        }
    )
    with get_client(sync_client=True) as client:
        while runs := client.read_flow_runs(flow_run_filter=overdue):
            for run in runs:
                client.delete_flow_run(run.id)
        client.create_flow_run_from_deployment(deployment)
