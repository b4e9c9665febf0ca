"""Deploys the flows and runs them until stopped."""

import tempfile
from contextlib import chdir
from datetime import timedelta
from typing import cast
from uuid import UUID

from prefect import Flow, get_client, serve
from prefect.client.schemas.filters import FlowRunFilter
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron, Interval, Schedule
from prefect.types.entrypoint import EntrypointType

from flows.fetch import backfill, poll
from flows.learning import weekly_learning
from flows.prior import monthly_prior
from pipeline import days
from pipeline.home import Home
from pipeline.seviri.slots import is_in_view

# A poll, a prior's build, the learning, and a backfill that an operator started in the UI.
_RUNS_AT_ONCE = 4
# The later days only make up for a failure, since a recent prior is left alone.
_MONTHLY = "0 3 1-5 * *"
_WEEKLY = "0 1 * * 0"


def serve_flows(home: Home) -> None:
    """Run each scheduled flow now and then on its schedule.

    Homes that share a server keep apart by their ids.
    """
    monthly = home.settings.prior_monthly and is_in_view(home.grid)
    schedules: dict[Flow[..., str], list[Schedule]] = {
        poll: [Interval(timedelta(minutes=home.settings.poll_minutes))],
        monthly_prior: [Cron(_MONTHLY, timezone="UTC")] if monthly else [],
        weekly_learning: [Cron(_WEEKLY, timezone="UTC")] if home.settings.learning_weekly else [],
        backfill: [],
    }
    deployments = [
        cast(
            "RunnerDeployment",
            flow.to_deployment(
                f"no2fill-{home.id[:8]}",
                schedules=list(schedule),
                parameters={"home": str(home.path)},
                paused=False,
                entrypoint_type=EntrypointType.MODULE_PATH,
            ),
        )
        for flow, schedule in schedules.items()
    ]
    for deployment in deployments:
        if deployment.schedules:
            _replace_overdue_runs(cast("UUID", deployment.apply()))
    # Prefect's runner makes runner_storage/ in the temporary folder. In /tmp, the first user to
    # do so would lock out all others.
    tempfile.tempdir = str(home.servers)
    # Runs import `models` and `pipeline`, which a user's working folder could shadow.
    with chdir(home.servers):
        serve(*deployments, print_starting_message=False, limit=_RUNS_AT_ONCE)


def _replace_overdue_runs(deployment: UUID) -> None:
    """One run catches up, however many were scheduled while nothing served them."""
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
