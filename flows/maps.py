"""The flows that make maps: from files, from a source, or again with another model."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from typing import Annotated

from filelock import Timeout
from prefect import get_run_logger
from prefect.runtime import deployment, flow_run
from pydantic import Field
from sqlalchemy.exc import DBAPIError

from flows.connect import Many
from flows.progress import stage_bars
from flows.report import Report, attach_picture, attach_tables
from flows.run import begin_run, home_flow, name_idle_run, name_run, newest_map, stage, timing
from pipeline.analyse.bulletin import monthly
from pipeline.core import days
from pipeline.core.errors import No2fillError, SkippedError
from pipeline.day import Stores
from pipeline.executor import Executor, LocalWorkers, Workers, threads_for
from pipeline.fetch.source import Fetcher
from pipeline.home.folder import Home
from pipeline.home.inputs import Options
from pipeline.learn import skill
from pipeline.operate.concerns import counting_failures
from pipeline.polling import Poller, source_of
from pipeline.read.formats import find_files
from pipeline.stores.database import snapshot
from pipeline.sync import ingest_files, open_stores, refill_days, remove_inputs

# An archive's bulletins are spread over several polls, so that new maps are not held up.
_BULLETINS_AT_ONCE = 3
_PICK = "A UTC day. Pick it from the calendar, since Prefect may turn a typed date into today."
FormDay = Annotated[date, Field(description=_PICK)]


@home_flow("ingest")
def ingest(paths: Many[Path], options: Options) -> str:
    """Take in granules and gridded files, and publish the days that they affect."""
    home, files, report = begin_run(), find_files(paths.items), Report()
    with _map_run(home, report) as (stores, executor):
        ingest_files(stores, executor, report, files, options)
    return report.summary


@home_flow("remove")
def remove(ids: Many[str]) -> str:
    """Set inputs aside, and make their days again without them."""
    report = Report()
    with _map_run(begin_run(), report) as (stores, executor):
        remove_inputs(stores, executor, report, ids.items)
    return report.summary


@home_flow("refill {first} to {last}")
def refill(first: date, last: date) -> str:
    """Make a period's maps again with the current model and prior."""
    report = Report()
    with _map_run(begin_run(), report) as (stores, executor):
        refill_days(stores, executor, first, last)
    return report.summary


@home_flow("poll")
def poll() -> str:
    """Fetch what has appeared since the last complete search, and look back for late granules."""
    opened, report = begin_run(), Report()
    try:
        poll_lock = opened.lock("poll").acquire(blocking=False)
    except Timeout:
        name_idle_run(opened, "skipped, as another poll is running")
        raise SkippedError(
            "An earlier poll is still running, so this one did not search."
        ) from None
    with (
        poll_lock,
        counting_failures(opened, "poll"),
        _map_run(opened, report, is_scheduled=True) as (stores, executor),
        Fetcher.of(source_of(opened), opened.settings) as fetcher,
    ):
        Poller(stores, fetcher, executor, report).poll()
    return report.summary


@home_flow("backfill {first} to {last}")
def backfill(first: FormDay, last: FormDay) -> str:
    """Fetch a period, both days included, and name the days that could not be had."""
    opened, report = begin_run(), Report()
    with (
        _map_run(opened, report) as (stores, executor),
        Fetcher.of(source_of(opened), opened.settings) as fetcher,
    ):
        Poller(stores, fetcher, executor, report).backfill(first, last)
    return report.summary


@dataclass
class TaskExecutor(Executor):
    """Runs each stage as a Prefect task, and gives a long job to the Dask cluster, if any."""

    may_use_cluster: bool = True

    def run[Result](self, name: str, function: Callable[..., Result], *args: object) -> Result:
        return stage(name, partial(function, *args))()

    def announce(self, words: str) -> None:
        get_run_logger().info(words)
        _print_with_time(words)

    def workers(self, home: Home, batches: int) -> AbstractContextManager[Workers]:
        if self.may_use_cluster and home.settings.dask_url and batches > 1:
            from flows.cluster import open_cluster  # noqa: PLC0415

            return open_cluster(home)
        return super().workers(home, batches)


@contextmanager
def _map_run(
    home: Home, report: Report, is_scheduled: bool = False
) -> Iterator[tuple[Stores, Executor]]:
    """Opens the stores, and afterwards scores and reports what was published, even on a failure."""
    is_served = is_scheduled or deployment.id is not None
    with (
        open_stores(home.path) as stores,
        stage_bars(shown=not is_served) as on_step,
        timing(report.seconds),
    ):
        # A poll never uses the cluster, so that a cluster outage cannot stop the service.
        executor = TaskExecutor(on_step, may_use_cluster=not is_scheduled)

        def conclude(succeeded: bool) -> None:
            report.note(executor.changes)
            if is_served and home.settings.bulletins_monthly:
                _write_bulletins(stores, executor, report)
            if not report.is_idle:
                name_run(report.title)
            elif succeeded:
                name_idle_run(home, report.why_idle)
            else:
                name_run(f"{flow_run.name}: failed{newest_map(home)}")
            if succeeded or not report.is_idle:
                get_run_logger().info(report.summary)
            # After a failure that published nothing, a second error would only hide the first.
            with _scoring(stores, executor) if executor.changes or succeeded else nullcontext():
                if not report.is_idle:
                    attach_picture(stores, report)
            if not report.is_idle:
                attach_tables(stores, report)

        try:
            yield stores, executor
        except No2fillError:
            conclude(succeeded=False)
            raise
        conclude(succeeded=True)
    if is_served and not report.is_idle:
        # A run under `serve` prints its own summary, since no command does so for it.
        _print_with_time(report.summary)
    report.raise_if_incomplete()


def _write_bulletins(stores: Stores, executor: Executor, report: Report) -> None:
    """A bulletin that cannot be written hides nothing else that the run has to say."""
    try:
        with stores.home.lock("bulletins"), snapshot(stores.engine) as connection:
            monthly.set_aside_withdrawn(connection, stores.home)
            for month in monthly.due_months(connection, stores.home)[:_BULLETINS_AT_ONCE]:
                report.bulletins[month] = executor.run(
                    "bulletin", monthly.write_month, connection, stores.home, month
                )
    except (No2fillError, OSError, DBAPIError) as error:
        report.failures.append(f"could not write a bulletin: {getattr(error, 'orig', error)}")


@contextmanager
def _scoring(stores: Stores, executor: Executor) -> Iterator[None]:
    """Scores the latest maps in a worker process, while this one gets on with the block."""
    with stores.home.writer_lock(), threads_for(LocalWorkers(), 1) as thread:
        due = skill.unscored(stores)
        scored = thread.submit(executor.run, "score", skill.score, stores, due) if due else None
        yield
        if scored:
            scored.result()


def _print_with_time(words: str) -> None:
    print(f"{days.now():%F %T %Z}", *words.splitlines(), flush=True)
