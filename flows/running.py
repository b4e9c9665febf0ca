"""What surrounds every run that makes maps: its stores, its progress and its report."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from prefect import get_run_logger
from rich.progress import Progress, Task

from flows import artifacts, runs, tasks
from flows.progress import progress_bars
from flows.report import IncompleteError, Report
from flows.stages import timing
from pipeline import days
from pipeline.database import layers, publishing
from pipeline.errors import No2fillError
from pipeline.health import skill
from pipeline.home import Home
from pipeline.stores import Stores, open_stores


@dataclass(frozen=True)
class Run:
    stores: Stores
    progress: Progress
    days_bar: Task
    report: Report


@contextmanager
def running(home: Home, is_scheduled: bool = False, is_named: bool = False) -> Iterator[Run]:
    """What was published before a failure is scored and shown too."""
    report, bars = Report(), progress_bars(shown=not is_scheduled)
    with open_stores(home.path) as stores, bars as progress, timing(report.seconds):
        progress.add_task("Days", visible=False)
        try:
            yield Run(stores, progress, progress.tasks[-1], report)
        except No2fillError:
            _conclude(stores, report, None if is_named else runs.FAILED)
            raise
        publishing.finalise(stores.engine, stores.home)
        _conclude(stores, report, None if is_named else runs.IDLE)
    if is_scheduled and not report.is_idle:
        # No command is there to report on a scheduled run.
        print(f"{days.now():%F %T %Z}", *report.summary.splitlines(), flush=True)
    if report.problems:
        raise IncompleteError("\n".join(report.problems), report.summary)


def _conclude(stores: Stores, report: Report, idle_name: str | None) -> None:
    if idle_name:
        runs.name_run(idle_name if report.is_idle else report.title)
    with stores.home.writing():
        with stores.engine.begin() as connection:
            layers.refresh(connection, stores.home)
        if due := skill.unscored(stores):
            tasks.score(stores, due)
    if not report.is_idle:
        get_run_logger().info(report.summary)
        with stores.engine.connect() as connection:
            artifacts.attach(connection, stores.home, report)
