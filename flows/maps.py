"""The flows that make maps: from files, from a source, or again with another model."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Self

from filelock import Timeout
from prefect import flow, get_run_logger
from pydantic import BaseModel, Field

from flows.progress import stage_bars
from flows.report import Report, attach
from flows.run import FAILED, IDLE, begin_run, name_run, stage, timing
from pipeline.core import days
from pipeline.core.errors import No2fillError
from pipeline.day import Executor, Stores
from pipeline.fetch.source import Fetcher
from pipeline.home.folder import Home
from pipeline.home.inputs import Options
from pipeline.learn import skill
from pipeline.operate.concerns import counting_failures
from pipeline.polling import Poller, source_of
from pipeline.read.formats import find_files
from pipeline.sync import ingest_files, open_stores, refill_days


class Files(BaseModel):
    """Prefect records only the count of the files, because it refuses parameters over 512 KiB."""

    count: int
    paths: list[Path] = Field(exclude=True)

    @classmethod
    def under(cls, paths: Iterable[Path]) -> Self:
        found = find_files(path.absolute() for path in paths)
        return cls(count=len(found), paths=found)


@flow(persist_result=False, flow_run_name="ingest")
def ingest(home: Path, files: Files, options: Options) -> str:
    """Take in granules and gridded files, and publish the days that they affect."""
    report = Report()
    with _map_run(begin_run(home), report) as (stores, executor):
        ingest_files(stores, executor, report, files.paths, options)
    return report.summary


@flow(persist_result=False, flow_run_name="{first} to {last}")
def refill(home: Path, first: date, last: date) -> str:
    """Make a period's maps again with the current model and prior."""
    report = Report()
    with _map_run(begin_run(home), report, keeps_name=True) as (stores, executor):
        refill_days(stores, executor, first, last)
    return report.summary


@flow(persist_result=False, flow_run_name="poll")
def poll(home: Path) -> str:
    """Fetch what has appeared since the last complete search, and look back for late granules."""
    opened, report = begin_run(home), Report()
    try:
        poll_lock = opened.lock("poll").acquire(blocking=False)
    except Timeout:
        name_run(IDLE)
        return "An earlier poll is still running."
    with (
        poll_lock,
        counting_failures(opened, "poll"),
        _map_run(opened, report, is_scheduled=True) as (stores, executor),
        Fetcher.of(source_of(opened), opened.settings) as fetcher,
    ):
        Poller(stores, fetcher, executor, report).poll()
    return report.summary


@flow(persist_result=False, flow_run_name="{first} to {last}")
def backfill(home: Path, first: date, last: date) -> str:
    """Fetch a period, both days included, and name the days that could not be had."""
    if first > last:
        raise No2fillError(f"the first day, {first}, is after the last, {last}")
    opened, report = begin_run(home), Report()
    with (
        _map_run(opened, report, keeps_name=True) as (stores, executor),
        Fetcher.of(source_of(opened), opened.settings) as fetcher,
    ):
        Poller(stores, fetcher, executor, report).backfill(first, last)
    return report.summary


@dataclass
class TaskExecutor(Executor):
    """Runs each stage as a Prefect task, and gives a long job to the Dask cluster, if any."""

    may_use_cluster: bool = True

    def run[Result](self, name: str, function: Callable[..., Result], *args: object) -> Result:
        return stage(name, function)(*args)

    def for_batches(self, home: Home, count: int) -> AbstractContextManager[Executor]:
        if self.may_use_cluster and home.settings.dask_url and count > 1:
            from flows.cluster import open_cluster  # noqa: PLC0415

            return open_cluster(home)
        return nullcontext(self)


@contextmanager
def _map_run(
    home: Home, report: Report, is_scheduled: bool = False, keeps_name: bool = False
) -> Iterator[tuple[Stores, Executor]]:
    """Opens the stores, and afterwards scores and reports what was published, even on a failure."""
    with (
        open_stores(home.path) as stores,
        stage_bars(shown=not is_scheduled) as on_step,
        timing(report.seconds),
    ):
        # A poll never uses the cluster, so that a cluster outage cannot stop the service.
        executor = TaskExecutor(on_step, may_use_cluster=not is_scheduled)

        def conclude(succeeded: bool) -> None:
            report.note(executor.changes)
            if not keeps_name:
                name_run((IDLE if succeeded else FAILED) if report.is_idle else report.title)
            # After a failure that published nothing, a second error would only hide the first.
            if executor.changes or succeeded:
                _score(stores, executor)
            if not report.is_idle:
                get_run_logger().info(report.summary)
                with stores.transaction() as connection:
                    attach(connection, home, report)

        try:
            yield stores, executor
        except No2fillError:
            conclude(succeeded=False)
            raise
        conclude(succeeded=True)
    if is_scheduled and not report.is_idle:
        # A scheduled run prints its own summary, since no command does so for it.
        print(f"{days.now():%F %T %Z}", *report.summary.splitlines(), flush=True)
    report.raise_if_incomplete()


def _score(stores: Stores, executor: Executor) -> None:
    with stores.home.writer_lock():
        if due := skill.unscored(stores):
            executor.run("score", skill.score, stores, due)
