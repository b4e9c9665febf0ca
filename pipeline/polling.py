"""Fetches the granules that a home lacks, in a poll or a backfill, and then makes their maps."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from pkgutil import resolve_name

from pydantic import BaseModel, ValidationError

from pipeline.core import days
from pipeline.core.errors import (
    AccountError,
    FetchError,
    HomeError,
    No2fillError,
    ProductError,
    UnavailableError,
)
from pipeline.core.files import write_text
from pipeline.core.workers import start_input_workers
from pipeline.day import Stores
from pipeline.executor import Executor
from pipeline.fetch.source import Fetcher, Product, Source
from pipeline.home.folder import Home
from pipeline.home.inputs import KeptInputs
from pipeline.read import instruments
from pipeline.stores import catalogue
from pipeline.sync import InputLog, synchronise, take_in

# For each `Instrument.source`, this names the function that makes that source for a home. It is
# imported on first use, since `ingest` needs no source.
SOURCES = {
    "data-store": "pipeline.fetch.data_store:DataStore.of",
    "tropomi-bucket": "pipeline.fetch.bucket:Bucket.of",
}

_WINDOW = timedelta(days=10)
# Downloads stop after this many failures in a row. One is not enough to stop for, since an
# expired product can give the same error as a missing licence.
_MOST_FAILURES_IN_A_ROW = 3


def source_of(home: Home) -> Source:
    """Gives the source of the home's instrument, and fails if the home has no login for it."""
    if instrument := instruments.of_home(home):
        source: Source = resolve_name(SOURCES[instrument.source])(home)
        return source
    polled = " or ".join(each.name for each in instruments.INSTRUMENTS)
    raise HomeError(
        f"only {polled} can be fetched, and this home holds another instrument; "
        "use a separate home for each instrument"
    )


@dataclass(frozen=True)
class Poller:
    """Maps are made after all the fetching, so that a day that cannot be made stops no download."""

    stores: Stores
    fetcher: Fetcher
    executor: Executor
    log: InputLog

    def poll(self) -> None:
        """Fetches everything since the last complete search, and looks back for late granules."""
        source = self.fetcher.source
        with self._making_maps_afterwards():
            # An archive that lists nothing is a wrong address, or a network's login page.
            first, is_complete, is_trusted = self._poll_start(), True, not source.is_archive
            for start, end in _windows(first, days.now()):
                before, listed = self.log.fetched, self._search(start, end)
                still_awaited = self._give_up_on_old(self._fetch(listed), self.log.fetched > before)
                is_complete &= not still_awaited
                is_trusted |= bool(listed)
                if is_complete and is_trusted:
                    with self.stores.transaction() as connection:
                        catalogue.advance_search(connection, end)
            if not is_trusted:
                self.executor.announce(
                    f"Nothing since {first:%F} is listed in {source.name}, so the next poll "
                    "searches those days again. If this goes on, check its address."
                )

    def backfill(self, first: date, last: date) -> None:
        """Fetches a period, both days included, and logs the days that could not be had."""
        today = days.now().date()
        if first > last:
            raise No2fillError(f"the first day, {first}, is after the last, {last}; swap them")
        if first > today:
            raise No2fillError(f"{first} is in the future; choose days up to {today}")
        future = days.between(today + days.ONE_DAY, last)
        self.log.miss("that is in the future; `no2fill serve` fetches days as they come", future)
        last = min(last, today)
        unlisted = set(days.between(first, last))
        with self._making_maps_afterwards():
            for start, end in _windows(days.midnight(first), days.midnight(last + days.ONE_DAY)):
                try:
                    self._fetch(listed := self._search(start, end), retry_refused=True)
                except UnavailableError as error:
                    self.log.miss(
                        f"{error}; try again later", rest := days.between(start.date(), last)
                    )
                    unlisted -= set(rest)
                    break
                # An archive's listing cannot tell whether a granule reaches the grid.
                if not self.fetcher.source.is_archive:
                    unlisted -= {day for product in listed for day in product.days}
                self.executor.on_step("Period", (end.date() - first).days, (last - first).days + 1)
        with self.stores.transaction() as connection:
            unlisted -= catalogue.days_with_inputs(connection, first, last)
        removed = KeptInputs(self.stores.home).removed.entries()
        left_out = {day for each in removed for day in each.days if first <= day <= last}
        self._explain_unlisted(unlisted.difference(left_out, *self.log.missed.values()), today)
        if left_out:
            self.log.warnings.append(
                f"The removed inputs of {days.describe(left_out)} stay out. To restore one, ingest "
                "its copy in the home's inputs/.removed/."
            )
        else:
            self.log.already_held = [first, last]

    def _explain_unlisted(self, unlisted: set[date], today: date) -> None:
        source, oldest = self.fetcher.source, None
        with suppress(FetchError):
            oldest = self.fetcher.oldest() if unlisted - {today} else None
        for day in sorted(unlisted):
            if day == today:
                reason = "lists no granule of today yet; try again later, or leave it to the poll"
            elif oldest and day < oldest.date():
                reason = (
                    f"has nothing before {oldest:%F} ({source.retention}); ingest gridded files "
                    "for older days"
                )
            else:
                reason = "lists no granule over the grid; try again later, in case it is late"
            self.log.miss(f"{source.name} {reason}", [day])

    @contextmanager
    def _making_maps_afterwards(self) -> Iterator[None]:
        try:
            yield
        except FetchError:
            synchronise(self.stores, self.executor)
            raise
        synchronise(self.stores, self.executor)

    def _poll_start(self) -> datetime:
        settings = self.stores.home.settings
        with self.stores.transaction() as connection:
            searched, earliest = (
                catalogue.searched_until(connection),
                catalogue.polled_from(connection),
            )
        if searched is None:
            return self._first_poll_start()
        wait_days = settings.offline_wait_days if self.fetcher.source.is_archive else 0
        start = searched - max(settings.look_back_days, wait_days) * days.ONE_DAY
        return max(start, earliest or start)

    def _first_poll_start(self) -> datetime:
        source, now = self.fetcher.source, days.now()
        start = self.fetcher.oldest() or now
        if source.is_archive:
            back_days = self.stores.home.settings.first_poll_days
            start = max(start, days.midnight(now.date() - back_days * days.ONE_DAY))
            wanted = {
                x for window in _windows(start, now) for x in _best(self._search(*window), {})
            }
            self.executor.announce(
                f"The first poll goes back {back_days} days (first_poll_days), to {start:%F}. It "
                f"will look at {len(wanted)} granules in {source.name}, of "
                f"{sum(each.size for each in wanted) / 1e9:.1f} GB in all, and download only their "
                "scanlines near the grid, unless the server refuses to send parts."
            )
        # From here on, days become final by the poll's progress, and no longer by the clock.
        with self.stores.transaction() as connection:
            catalogue.start_polling(connection, start, is_earliest=source.is_archive)
        return start

    def _search(self, start: datetime, end: datetime) -> list[Product]:
        return self.executor.run("search", self.fetcher.search, start, end, self.stores.home.grid)

    def _fetch(
        self, listed: Sequence[Product], retry_refused: bool = False
    ) -> dict[Product, FetchError]:
        """Returns the error of each failed download. A worse product stands in for a bad one."""
        with self.stores.transaction() as connection:
            refused = catalogue.downloads(connection, [product.id for product in listed])
        # These say, for each product that has been tried, whether it is unusable.
        is_bad = {
            product: refused[key]
            for product in listed
            if (key := (product.id, product.version)) in refused
            if not (retry_refused and refused[key])
        }
        self.log.already_downloaded += len(is_bad)
        failures: dict[Product, FetchError] = {}
        while wanted := [x for x in _best(listed, is_bad) if x not in is_bad]:
            failures |= self._get(wanted)
            is_bad |= {x: isinstance(failures.get(x), ProductError) for x in wanted}
        return failures

    def _get(self, wanted: Sequence[Product]) -> dict[Product, FetchError]:
        start_input_workers()
        with self.stores.home.scratch() as folder:
            files, failures = self.executor.run("download", self._download, wanted, folder)
            self.executor.run("read", self._take_in, files)
        for product, error in failures.items():
            self.log.miss(f"a granule is missing: {error}", product.days)
        account_errors = [error for error in failures.values() if isinstance(error, AccountError)]
        if len(account_errors) >= _MOST_FAILURES_IN_A_ROW and not files:
            raise account_errors[0]
        return failures

    def _download(
        self, products: Sequence[Product], folder: Path
    ) -> tuple[dict[Product, Path], dict[Product, FetchError]]:
        files, failures, in_a_row = {}, dict[Product, FetchError](), list[FetchError]()
        for number, product in enumerate(products):
            path = folder / str(number) / (product.safe_name + self.fetcher.source.suffix)
            if len(in_a_row) >= _MOST_FAILURES_IN_A_ROW:
                failures[product] = in_a_row[-1]
                continue
            try:
                self.fetcher.download(product, path)
                files[product], in_a_row = path, []
            except FetchError as error:
                failures[product] = error
                in_a_row += [] if isinstance(error, ProductError) else [error]
            self.executor.on_step("Granules", number + 1, len(products))
        return files, failures

    def _take_in(self, files: Mapping[Product, Path]) -> None:
        paths = [path for path in files.values() if path.exists()]
        found = dict(zip(paths, take_in(self.stores, self.log, paths, None), strict=True))
        self.log.fetched += len(files)
        with self.stores.transaction() as connection:
            for product, path in files.items():
                if is_refused := any(each.state == "refused" for each in found.get(path, ())):
                    KeptInputs(self.stores.home).keep_refused(path)
                    reason = "a granule was refused, and is kept in refused/"
                    self.log.miss(reason, product.days)
                catalogue.record_download(connection, product.id, product.version, is_refused)

    def _give_up_on_old(
        self, failures: Mapping[Product, FetchError], others_arrived: bool
    ) -> list[Product]:
        """Returns the failed products that polls are still waiting for.

        A product that stays missing would otherwise keep every later day provisional for ever.
        """
        home, now = self.stores.home, days.now()
        missing, limit_days = _Missing.read(home), home.settings.give_up_days
        if others_arrived:
            missing.last_download = now
        waited_for = []
        for product, error in failures.items():
            is_outage = isinstance(error, UnavailableError)
            since = now if is_outage else missing.since.setdefault(product.id, now)
            # If nothing else has arrived since, the fault lies with the account or the source.
            if now - since < timedelta(limit_days) or missing.last_download <= since:
                waited_for.append(product)
                continue
            reason = f"polls gave up on it after {limit_days:g} days; `backfill` tries again"
            self.log.miss(f"a granule is missing, and {reason}", product.days)
            with self.stores.transaction() as connection:
                catalogue.record_download(connection, product.id, product.version, refused=True)
                catalogue.refuse(connection, product.safe_name, product.safe_name, reason)
            del missing.since[product.id]
        if failures or missing.since:
            missing.write(home)
        return waited_for


class _Missing(BaseModel):
    """`missing.json` records since when polls have failed to get each listed product."""

    since: dict[str, datetime] = {}
    last_download: datetime = days.midnight(days.ORIGIN)

    @classmethod
    def read(cls, home: Home) -> _Missing:
        try:
            return cls.model_validate_json((home.servers / "missing.json").read_bytes())
        except FileNotFoundError, ValidationError:
            return cls()

    def write(self, home: Home) -> None:
        # A product that arrived after all is forgotten once it is this old.
        oldest = days.now() - timedelta(home.settings.give_up_days + 60)
        self.since = {product: since for product, since in self.since.items() if since > oldest}
        write_text(home.servers / "missing.json", self.model_dump_json())


def _windows(start: datetime, end: datetime) -> list[tuple[datetime, datetime]]:
    """Windows begin at midnight, so that a day's granules arrive together."""
    first = days.midnight(start.astimezone(UTC).date())
    starts = (first + number * _WINDOW for number in range(-((first - end) // _WINDOW)))
    return [(each, min(each + _WINDOW, end)) for each in starts]


def _best(products: Sequence[Product], is_bad: Mapping[Product, bool]) -> list[Product]:
    usable = {product.id for product in products if not is_bad.get(product)}
    return [product for product in products if product.better.isdisjoint(usable)]
