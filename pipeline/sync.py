"""Takes in files, and brings Zarr and the database into line with the home, the source of truth."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, Row, text

from pipeline import accept, suspicion
from pipeline.accept import NewFiles, Outcome
from pipeline.core import days
from pipeline.core.errors import HomeError, No2fillError, UnreadableStoreError
from pipeline.core.files import write_text
from pipeline.day import Stores, make_maps
from pipeline.executor import Executor
from pipeline.fill.filler import current_method
from pipeline.home import journal
from pipeline.home.folder import Contents, Home
from pipeline.home.inputs import GRIDDED, Entry, KeptInputs, Options
from pipeline.publish import maps, zones
from pipeline.read import instruments
from pipeline.stores import catalogue, layers, queue
from pipeline.stores.database import open_database
from pipeline.stores.map_store import MapStore
from pipeline.stores.zarr_store import update_prior_store

_FILES_AT_ONCE = 400
_ENTRIES_AT_ONCE = 1000
_MONTHS_AT_ONCE = 3


@dataclass
class InputLog:
    """Records what a run took in, and the days that it could not get, grouped by reason."""

    inputs: list[Outcome] = field(default_factory=list)
    missed: dict[str, set[date]] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    # Each of these lines says why a new file may be a mistake.
    warnings: list[str] = field(default_factory=list)
    fetched: int = 0
    already_downloaded: int = 0
    # A backfill notes its days here, for the case that it has nothing else to say.
    already_held: list[date] = field(default_factory=list)

    def miss(self, reason: str, missed: Iterable[date]) -> None:
        for day in missed:
            self.missed.setdefault(reason, set()).add(day)


def synchronise(stores: Stores, executor: Executor) -> None:
    """Finds what the stores lack, and makes those days. Every run that changes maps ends here."""
    home = stores.home
    with home.writer_lock():
        stores.zarr.create()
        if not stores.is_rebuilding:
            _requeue_if_a_store_was_replaced(stores)
        with stores.transaction() as connection:
            _record_removals(connection, home)
            record_inputs(connection, home, unrecorded_inputs(connection, home))
            for day, method in maps.days_unlike_journal(connection, home).items():
                queue.pin(connection, day, method, "database restored")
            zones.restore(connection, home, rewrite=stores.is_rebuilding)
            if contents := home.record.contents:
                stores.zarr.describe(
                    instruments.describe(contents, screening(connection, contents))
                )
        update_prior_store(home)
        try:
            make_maps(stores, executor)
        except No2fillError as error:
            if isinstance(error, UnreadableStoreError):
                write_text(home.damage_note, str(error))
            _finish(stores)
            raise
        home.damage_note.unlink(missing_ok=True)
        _finish(stores)


def _finish(stores: Stores) -> None:
    with stores.transaction() as connection:
        maps.finalise(connection, stores.home)
    sum_months(stores)
    with stores.transaction() as connection:
        layers.refresh(connection, stores.home, rewrite=stores.is_rebuilding)


def sum_months(stores: Stores) -> None:
    """Sums the months that have ended, for quick means. Call this under the writer lock."""

    def sum_month(month: Row[Any]) -> None:
        with stores.transaction() as connection:
            connection.execute(text("select no2.sum_month(:month, :days)"), month._asdict())

    with stores.transaction() as connection:
        unsummed = connection.execute(text("table no2.unsummed_months")).all()
    with ThreadPoolExecutor(1 if stores.is_rebuilding else _MONTHS_AT_ONCE) as threads:
        list(threads.map(sum_month, unsummed))


@contextmanager
def open_stores(path: Path) -> Iterator[Stores]:
    """Zarr is not touched here, so that a fault in it cannot stop inputs from being kept."""
    home = Home.open(path)
    home.check_screening()
    with open_database(home) as engine:
        with home.writer_lock(), engine.connect() as connection:
            prepare_home(connection, home)
        yield Stores(home, engine, MapStore(home))


def prepare_home(connection: Connection, home: Home) -> None:
    """Switches to a new `inputs_url` once all inputs are there, and upgrades an older home."""
    kept, record = KeptInputs(home), home.record
    kept.claim()
    if record.inputs_url != home.settings.inputs_url:
        there = {each.input.id for each in kept.entries() if kept.is_intact(each.input)}
        wanted = catalogue.accepted_names(connection).keys() - kept.removed.ids()
        if wanted - there or (record.contents and not there):
            raise HomeError(
                f"{kept.folder} lacks inputs of this home; copy all of "
                f"{record.inputs_url or home.path / 'inputs'} there, or set inputs_url back"
            )
        home.update(inputs_url=home.settings.inputs_url)
    accept.migrate_home(home)


def ingest_files(
    stores: Stores, executor: Executor, log: InputLog, paths: Sequence[Path], options: Options
) -> None:
    counts: list[int] = []

    def advance(count: int) -> None:
        counts.append(count)
        executor.on_step("Files", sum(counts), len(paths))

    for batch in days.batches(paths, _FILES_AT_ONCE):
        executor.run("read", take_in, stores, log, batch, options, advance)
    synchronise(stores, executor)
    new = [each.new_entry for each in log.inputs if each.new_entry and each.new_entry.digests]
    if new:
        with stores.transaction() as connection:
            held = _gridded_entries(connection, stores.home)
            mapped = maps.mapped_days(connection, date.min, date.max)
        log.warnings += suspicion.describe(new, held, mapped, stores.zarr)


def remove_inputs(stores: Stores, executor: Executor, log: InputLog, names: Sequence[str]) -> None:
    """Sets the inputs aside, and makes their days again without them."""
    home, kept = stores.home, KeptInputs(stores.home)
    with home.writer_lock():
        for entry in kept.named(names):
            kept.set_aside(entry)
            log.removed.append(entry.input.name)
        synchronise(stores, executor)


def unrecorded_removals(connection: Connection, home: Home) -> dict[str, str]:
    """Gives the id and the name of each removed input that the database still has as accepted."""
    kept = KeptInputs(home)
    if not (removed := kept.removed.ids()):
        return {}
    accepted = catalogue.accepted_names(connection)
    return {each: accepted[each] for each in (removed & accepted.keys()) if not kept.find(each)}


def _record_removals(connection: Connection, home: Home) -> None:
    """A home whose inputs are all removed is free to take another instrument."""
    if removed := unrecorded_removals(connection, home):
        catalogue.unregister(connection, removed)
        home.update(source_cells=(0, 0))
        home.widen_source_cells([x.source_cells for x in _gridded_entries(connection, home)])
        if not KeptInputs(home).ids():
            home.update(contents=None)


def _gridded_entries(connection: Connection, home: Home) -> list[Entry]:
    kept = KeptInputs(home)
    return [
        x for x in kept.entries(kept.ids() - _granule_ids(connection)) if x.input.kind == GRIDDED
    ]


def _granule_ids(connection: Connection) -> set[str]:
    gridded = {each.id for each in catalogue.gridded_inputs(connection)}
    return catalogue.accepted_names(connection).keys() - gridded


def refill_days(stores: Stores, executor: Executor, first: date, last: date) -> None:
    with stores.home.writer_lock(), stores.transaction() as connection:
        method = current_method(stores.home)
        for day in maps.mapped_days(connection, first, last):
            queue.pin(connection, day, method, "refill")
    synchronise(stores, executor)


def take_in(
    stores: Stores,
    log: InputLog,
    paths: Sequence[Path],
    options: Options | None,
    advance: Callable[[int], object] = lambda _: None,
) -> list[list[Outcome]]:
    """Keeps the acceptable files in the home, and records each outcome in the database.

    Downloads have no `options`, and do not bring back an input that was removed.
    """
    home = stores.home
    with home.writer_lock():
        home.check_screening()
        with stores.transaction() as connection:
            gridded = _gridded_entries(connection, home) if options else []
        files = NewFiles(paths, options or Options(), gridded, restores=options is not None)
        outcomes = accept.accept_files(home, files, advance)
        every = [each for of_path in outcomes for each in of_path]
        with stores.transaction() as connection:
            new = [each.new_entry for each in every if each.new_entry]
            record_inputs(connection, home, new)
            log.inputs += every
            for each in every:
                if each.state == "refused" and each.id:
                    catalogue.refuse(connection, each.id, each.name, each.reason)
    return outcomes


def unrecorded_inputs(connection: Connection, home: Home) -> list[Entry]:
    """Lists the inputs that the home keeps and the database lacks, or has with other options."""
    kept, gridded = KeptInputs(home), catalogue.gridded_inputs(connection)
    # A granule has no options, so its entry need not be read again.
    others = kept.entries(kept.ids() - _granule_ids(connection))
    return [each for each in others if each.input not in gridded]


def record_inputs(
    connection: Connection, home: Home, entries: Sequence[Entry], cause: str | None = None
) -> None:
    """Records kept inputs in the database, and queues the days that they affect."""
    home.widen_source_cells([entry.source_cells for entry in entries])
    for some in days.batches(entries, _ENTRIES_AT_ONCE):
        catalogue.register(connection, some, cause)
    record_contents(connection, home.record.contents)


def record_contents(connection: Connection, contents: Contents | None) -> None:
    applied = screening(connection, contents) if contents else None
    catalogue.record_contents(connection, contents, applied)


def screening(connection: Connection, contents: Contents) -> str:
    return catalogue.applied_screening(connection, instruments.screening_of(contents))


def queue_every_day(
    connection: Connection, home: Home, entries: Sequence[Entry], cause: str
) -> None:
    """Queues each day to be made with the model and the prior that it had."""
    record_inputs(connection, home, entries, cause)
    for day, method in journal.latest_methods(home).items():
        queue.pin(connection, day, method, cause)


def _requeue_if_a_store_was_replaced(stores: Stores) -> None:
    """The home and both stores share a random id, the generation, which a new store lacks."""
    home, generation = stores.home, uuid4().hex
    with stores.transaction() as connection:
        found = {home.record.generation, catalogue.generation(connection), stores.zarr.generation}
        if len(found) == 1 and None not in found:
            return
        home.update(generation=generation)
        queue_every_day(connection, home, KeptInputs(home).entries(), "store replaced")
        catalogue.set_generation(connection, generation)
    stores.zarr.set_generation(generation)
