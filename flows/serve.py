"""Deploys the flows and runs them until stopped."""

import asyncio
import gc
import signal
import tempfile
from contextlib import chdir, suppress
from datetime import timedelta
from typing import cast
from uuid import UUID

from prefect import Flow, get_client, serve
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectAlreadyExists
from prefect.schedules import Cron, Interval, Schedule
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from flows.learn import weekly_learning
from flows.maps import backfill, poll
from flows.prior import monthly_prior
from flows.run import delete_runs, home_tag
from flows.watchdog import watchdog
from pipeline.core import days
from pipeline.core.errors import ServerError
from pipeline.home.folder import Home
from pipeline.prior.scenes import is_in_view

# This allows a poll, a prior's build, the learning, the watchdog, and a backfill from the UI.
_RUNS_AT_ONCE = 5
# Days 2 to 5 only retry a failed build, since a recent prior is left alone.
_MONTHLY = "0 3 1-5 * *"
_WEEKLY = "0 1 * * 0"
_USUAL_THRESHOLD = 700


def serve_flows(home: Home, pool: str | None = None) -> None:
    """Schedules the flows, starts all scheduled ones but the watchdog, and serves until stopped."""
    deployments = _deployments(home, pool)
    if pool:
        _ensure_pool(pool)
    for flow, deployment in deployments.items():
        applied = cast("UUID", deployment.apply())
        if deployment.schedules:
            # The watchdog waits, so that the first poll can catch up before it is judged.
            _replace_overdue_runs(applied, run_now=flow is not watchdog)
    # Prefect's runner makes runner_storage/ in the temporary folder. In /tmp, the first user to
    # do so would lock out all others.
    tempfile.tempdir = str(home.servers)
    # The imports are done. From here on, each run leaves 0.1 MB that only the collector frees.
    gc.freeze()
    gc.set_threshold(_USUAL_THRESHOLD)
    # Runs import `models` and `pipeline`, which a user's working folder could shadow.
    with chdir(home.servers):
        if pool:
            _work_in_pool(pool, _RUNS_AT_ONCE)
        else:
            serve(*deployments.values(), print_starting_message=False, limit=_RUNS_AT_ONCE)


def _deployments(home: Home, pool: str | None) -> dict[Flow[..., str], RunnerDeployment]:
    monthly = home.settings.prior_monthly and is_in_view(home.grid)
    every = timedelta(minutes=home.settings.poll_minutes)
    schedules: dict[Flow[..., str], list[Schedule]] = {
        poll: [Interval(every)],
        watchdog: [Interval(every, anchor_date=days.now() + every / 2)],
        monthly_prior: [Cron(_MONTHLY, timezone="UTC")] if monthly else [],
        weekly_learning: [Cron(_WEEKLY, timezone="UTC")] if home.settings.learning_weekly else [],
        backfill: [],
    }
    spare = {"spare_block": home.settings.alert_block}
    return {
        flow: cast(
            "RunnerDeployment",
            flow.to_deployment(
                home_tag(home),
                tags=[home_tag(home)],
                schedules=list(schedule),
                parameters={"home": str(home.path)} | (spare if flow is watchdog else {}),
                paused=False,
                work_pool_name=pool,
                entrypoint_type=EntrypointType.MODULE_PATH,
            ),
        )
        for flow, schedule in schedules.items()
    }


def _replace_overdue_runs(deployment: UUID, run_now: bool) -> None:
    """Deletes the runs that came due while nothing served them, since one run can catch up."""
    delete_runs(
        {
            "deployment_id": {"any_": [deployment]},
            "state": {"type": {"any_": ["SCHEDULED"]}},
            "expected_start_time": {"before_": days.now()},
        }
    )
    if run_now:
        with get_client(sync_client=True) as client:
            client.create_flow_run_from_deployment(deployment)


def _ensure_pool(name: str) -> None:
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        try:
            pool = WorkPoolCreate(name=name, type=ProcessWorker.type, base_job_template=template)
            with suppress(ObjectAlreadyExists):
                client.create_work_pool(pool)
        except ValueError:
            raise ServerError(f"Prefect takes no work pool named {name!r}") from None
        if (kind := client.read_work_pool(name).type) != ProcessWorker.type:
            raise ServerError(f"the work pool {name} is of type {kind}, not {ProcessWorker.type}")


def _work_in_pool(name: str, limit: int) -> None:
    async def until_stopped() -> None:
        worker = ProcessWorker(name, limit=limit)
        running = asyncio.ensure_future(worker.start(printer=lambda *_: None))
        for request in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(request, running.cancel)
        with suppress(asyncio.CancelledError):
            await running

    asyncio.run(until_stopped())
