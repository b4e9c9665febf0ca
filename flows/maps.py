"""The flows that make maps: from files, from a source, or again with another model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Protocol, Self

from filelock import Timeout
from prefect import flow, get_run_logger
from pydantic import BaseModel, Field
from rich.progress import Progress, Task

from flows.progress import progress_bars
from flows.report import IncompleteError, Report, attach
from flows.run import FAILED, IDLE, begin_run, name_run, stage, timing
from pipeline.admission import Outcome, admitting
from pipeline.core import days
from pipeline.core.errors import DataStoreError, No2fillError, UnavailableError
from pipeline.core.workers import start_input_workers
from pipeline.fetch.data_store import Product
from pipeline.fetch.source import DataStore
from pipeline.fill.filler import FilledDay, SlidingReader, current_method, fill_pending, load_filler
from pipeline.home.folder import Home
from pipeline.home.inputs import Input, Options
from pipeline.learn import skill
from pipeline.operate.concerns import counting_failures
from pipeline.polling import (
    Downloads,
    admit_downloads,
    check_can_fetch,
    download_all,
    not_yet_downloaded,
    poll_start,
)
from pipeline.publish.maps import Change, finalise, mapped_days, publish_all
from pipeline.read.formats import find_files
from pipeline.regrid.merge import MeasuredDay, cells_of, measure_shared, satellites_of
from pipeline.stores import catalogue, layers, queue
from pipeline.stores.queue import Pending
from pipeline.sync import Stores, open_stores

regrid = stage(measure_shared).with_options(name="regrid")


fill = stage(fill_pending).with_options(name="fill")


score = stage(skill.score)


Inputs = dict[date, list[Input]]
Measured = dict[date, MeasuredDay]


_FILES_PER_TASK = 400


_WINDOW = timedelta(days=10)


@dataclass(frozen=True)
class MapRun:
    stores: Stores
    progress: Progress
    days_bar: Task
    report: Report


@contextmanager
def running(home: Home, is_scheduled: bool = False, is_named: bool = False) -> Iterator[MapRun]:
    """What was published before a failure is scored and shown too."""
    report, bars = Report(), progress_bars(shown=not is_scheduled)
    with open_stores(home.path) as stores, bars as progress, timing(report.seconds):
        progress.add_task("Days", visible=False)
        try:
            yield MapRun(stores, progress, progress.tasks[-1], report)
        except No2fillError:
            _conclude(stores, report, None if is_named else FAILED)
            raise
        finalise(stores.engine, stores.home)
        _conclude(stores, report, None if is_named else IDLE)
    if is_scheduled and not report.is_idle:
        # No command is there to report on a scheduled run.
        print(f"{days.now():%F %T %Z}", *report.summary.splitlines(), flush=True)
    if report.problems:
        raise IncompleteError("\n".join(report.problems), report.summary)


def _conclude(stores: Stores, report: Report, idle_name: str | None) -> None:
    if idle_name:
        name_run(idle_name if report.is_idle else report.title)
    with stores.home.writing():
        with stores.engine.begin() as connection:
            layers.refresh(connection, stores.home)
        if due := skill.unscored(stores):
            score(stores, due)
    if not report.is_idle:
        get_run_logger().info(report.summary)
        with stores.engine.connect() as connection:
            attach(connection, stores.home, report)


@stage
def search(stores: Stores, data_store: DataStore, start: datetime, end: datetime) -> list[Product]:
    return data_store.search(stores.home.grid, start, end)


@stage
def download(
    data_store: DataStore, products: Sequence[Product], folder: Path, advance: Callable[[], None]
) -> Downloads:
    return download_all(data_store, products, folder, advance)


@stage
def read(
    stores: Stores, files: Sequence[Path], options: Options, advance: Callable[[int], None]
) -> list[Outcome]:
    with admitting(stores) as admission:
        return [each for of_file in admission.admit(files, options, advance) for each in of_file]


read_downloads = stage(admit_downloads).with_options(name="read")


@stage
def tile(stores: Stores, measured: dict[date, MeasuredDay]) -> None:
    stores.cube.write_measured(cells_of(measured))


@stage
def publish(stores: Stores, filled: Sequence[FilledDay]) -> dict[date, Change]:
    stores.cube.write_filled({each.day: each.maps for each in filled})
    return publish_all(stores.engine, stores.home, filled)


class Crew(Protocol):
    """Each method takes up to `size` batches of days, and gives a result for each."""

    size: int

    def regrid(self, inputs: Sequence[Inputs]) -> list[Measured]: ...

    def fill(
        self, batches: Sequence[Sequence[Pending]], measured: Sequence[Measured]
    ) -> Iterator[list[FilledDay]]: ...


class ThisMachine:
    size = 1

    def __init__(self, stores: Stores) -> None:
        self._home, self._read = stores.home, SlidingReader(stores.cube.read_measured)

    def regrid(self, inputs: Sequence[Inputs]) -> list[Measured]:
        return [regrid(self._home, each) for each in inputs]

    def fill(
        self, batches: Sequence[Sequence[Pending]], measured: Sequence[Measured]
    ) -> Iterator[list[FilledDay]]:
        for batch, own in zip(batches, measured, strict=True):
            self._read.hold(cells_of(own))
            fillers = partial(load_filler, self._home)
            yield fill(batch, satellites_of(own), fillers, self._read)


@contextmanager
def open_crew(stores: Stores, may_spread: bool) -> Iterator[Crew]:
    if may_spread and stores.home.settings.dask_url:
        from flows.cluster import open_cluster  # noqa: PLC0415

        with open_cluster(stores.home) as cluster:
            yield cluster
    else:
        yield ThisMachine(stores)


class Files(BaseModel):
    """Prefect records only the count: it refuses parameters over 512 KiB."""

    count: int
    paths: list[Path] = Field(exclude=True)

    @classmethod
    def under(cls, paths: Iterable[Path]) -> Self:
        found = find_files(path.absolute() for path in paths)
        return cls(count=len(found), paths=found)


@flow(persist_result=False, flow_run_name="ingest")
def ingest(home: Path, files: Files, options: Options) -> str:
    """Take in granules and gridded files, and publish the days that they bear on."""
    with running(begin_run(home)) as run:
        bar = run.progress.add_task("Files", total=files.count)
        for batch in days.batches(files.paths, _FILES_PER_TASK):
            advance = partial(run.progress.advance, bar)
            run.report.inputs += read(run.stores, batch, options, advance)
        make_maps(run)
    return run.report.summary


@flow(persist_result=False, flow_run_name="{first} to {last}")
def refill(home: Path, first: date, last: date) -> str:
    """Make a period's maps again with the current model and prior."""
    with running(begin_run(home), is_named=True) as run:
        with run.stores.home.writing(), run.stores.engine.begin() as connection:
            method = current_method(run.stores.home)
            for day in mapped_days(connection, first, last):
                queue.pin(connection, day, method, "refill")
        make_maps(run)
    return run.report.summary


def make_maps(run: MapRun, may_spread: bool = True) -> None:
    """Work through the days that are out of date, oldest first."""
    stores, bar = run.stores, run.days_bar
    with stores.home.writing():
        with stores.engine.connect() as connection:
            batches = stores.pending_batches(connection)
        if waiting := sum(map(len, batches)):
            run.progress.update(bar.id, total=bar.completed + waiting, visible=True)
        with open_crew(stores, may_spread and len(batches) > 1) as crew:
            for turn in days.batches(batches, crew.size):
                measured = crew.regrid([_inputs(stores, batch) for batch in turn])
                for each in measured:
                    tile(stores, each)
                for filled in crew.fill(turn, measured):
                    run.report.note(publish(stores, filled))
                    run.progress.advance(bar.id, len(filled))


def _inputs(stores: Stores, batch: Iterable[queue.Pending]) -> Inputs:
    with stores.engine.connect() as connection:
        return catalogue.inputs_by_day(connection, [each.day for each in batch])


@flow(persist_result=False, flow_run_name="poll")
def poll(home: Path) -> str:
    """Fetch what has appeared since the last complete search, and look back for late granules."""
    opened = begin_run(home)
    try:
        polling = opened.lock("poll").acquire(blocking=False)
    except Timeout:
        name_run(IDLE)
        return "An earlier poll is still running."
    with (
        polling,
        counting_failures(opened, "poll"),
        running(opened, is_scheduled=True) as run,
        DataStore(opened) as store,
    ):
        stores, now = run.stores, days.now()
        check_can_fetch(stores.home)
        # Never on the cluster, so that its outage cannot stop the service.
        make_maps(run, may_spread=False)
        complete = True
        for window in _windows(poll_start(stores, store), now):
            complete &= _fetch(run, store, window, retry_refused=False).complete
            make_maps(run, may_spread=False)
            if complete:
                with stores.engine.begin() as connection:
                    catalogue.advance_search(connection, window[1])
    return run.report.summary


@flow(persist_result=False, flow_run_name="{first} to {last}")
def backfill(home: Path, first: date, last: date) -> str:
    """Fetch a period, both days included, and name the days that could not be had."""
    if first > last:
        raise No2fillError(f"the first day, {first}, is after the last, {last}")
    with (
        running(begin_run(home), is_named=True) as run,
        DataStore(run.stores.home) as store,
    ):
        check_can_fetch(run.stores.home)
        unlisted = set(days.between(first, last))
        bar = run.progress.add_task("Period", total=len(unlisted))
        for start, end in _windows(days.midnight(first), days.midnight(last + days.ONE_DAY)):
            try:
                unlisted -= _fetch(run, store, (start, end), retry_refused=True).listed
            except UnavailableError as error:
                rest = days.between(start.date(), last)
                run.report.miss(str(error), rest)
                unlisted -= set(rest)
                break
            except DataStoreError:
                make_maps(run)
                raise
            run.progress.advance(bar, (end - start).days)
        make_maps(run)
        with run.stores.engine.connect() as connection:
            unlisted -= set(mapped_days(connection, first, last))
        run.report.miss("the Data Store lists no granule (it keeps about 60 days)", unlisted)
    return run.report.summary


@dataclass(frozen=True)
class _Fetched:
    listed: set[date]
    complete: bool


def _fetch(
    run: MapRun, store: DataStore, window: tuple[datetime, datetime], retry_refused: bool
) -> _Fetched:
    products = search(run.stores, store, *window)
    listed = {product.start.date() for product in products}
    wanted = not_yet_downloaded(run.stores, products, retry_refused)
    run.report.fetched_before += len(products) - len(wanted)
    if not wanted:
        return _Fetched(listed, complete=True)
    start_input_workers()
    bar = run.progress.add_task("Granules", total=len(wanted))
    with run.stores.home.scratch() as folder:
        downloads = download(store, wanted, folder, lambda: run.progress.advance(bar))
        outcomes = read_downloads(run.stores, downloads.files)
    run.progress.remove_task(bar)
    run.report.fetched += len(downloads.files)
    for product, reason in downloads.failures.items():
        run.report.miss(f"a granule is missing: {reason}", [product.start.date()])
    for product, of_product in outcomes.items():
        run.report.inputs += of_product
        if any(outcome.state == "refused" for outcome in of_product):
            run.report.miss(
                "a granule was refused, and is kept in refused/", [product.start.date()]
            )
    return _Fetched(listed, complete=not downloads.failures)


def _windows(start: datetime, end: datetime) -> list[tuple[datetime, datetime]]:
    """Windows begin at midnight, so that a day's granules arrive together."""
    first = days.midnight(start.astimezone(UTC).date())
    starts = (first + number * _WINDOW for number in range(-((first - end) // _WINDOW)))
    return [(each, min(each + _WINDOW, end)) for each in starts]
