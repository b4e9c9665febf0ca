"""From the Data Store to published maps."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from filelock import Timeout
from prefect import flow

from flows import runs, tasks
from flows.maps import make_maps
from flows.running import Run, running
from pipeline import days
from pipeline.database import catalogue, published
from pipeline.errors import DataStoreError, No2fillError, UnavailableError
from pipeline.health import failures
from pipeline.inputs import fetching
from pipeline.readers import start_readers
from pipeline.sources.data_store import DataStore

_WINDOW = timedelta(days=10)


@flow(persist_result=False, flow_run_name="poll")
def poll(home: Path) -> str:
    """Fetch what has appeared since the last complete search, and look back for late granules."""
    opened = runs.begin(home)
    try:
        polling = opened.lock("poll").acquire(blocking=False)
    except Timeout:
        runs.name_run(runs.IDLE)
        return "An earlier poll is still running."
    with (
        polling,
        failures.counted(opened, "poll"),
        running(opened, is_scheduled=True) as run,
        DataStore(opened) as store,
    ):
        stores, now = run.stores, days.now()
        fetching.check_can_fetch(stores.home)
        # Never on the cluster, so that its outage cannot stop the service.
        make_maps(run, may_spread=False)
        complete = True
        for window in _windows(fetching.poll_start(stores, store), now):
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
        running(runs.begin(home), is_named=True) as run,
        DataStore(run.stores.home) as store,
    ):
        fetching.check_can_fetch(run.stores.home)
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
            unlisted -= set(published.mapped_days(connection, first, last))
        run.report.miss("the Data Store lists no granule (it keeps about 60 days)", unlisted)
    return run.report.summary


@dataclass(frozen=True)
class _Fetched:
    listed: set[date]
    complete: bool


def _fetch(
    run: Run, store: DataStore, window: tuple[datetime, datetime], retry_refused: bool
) -> _Fetched:
    products = tasks.search(run.stores, store, *window)
    listed = {product.start.date() for product in products}
    wanted = fetching.not_yet_downloaded(run.stores, products, retry_refused)
    run.report.fetched_before += len(products) - len(wanted)
    if not wanted:
        return _Fetched(listed, complete=True)
    start_readers()
    bar = run.progress.add_task("Granules", total=len(wanted))
    with run.stores.home.scratch() as folder:
        downloads = tasks.download(store, wanted, folder, lambda: run.progress.advance(bar))
        outcomes = tasks.read_downloads(run.stores, downloads.files)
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
