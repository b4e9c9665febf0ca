"""The whole path of a day: from its kept inputs, through Zarr and the model, to PostGIS.

Workers regrid and fill, and write Zarr. This process plans their tasks and commits the days.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import date
from functools import partial

from sqlalchemy import Connection, Engine

from models.windows import tiles
from pipeline import tasks
from pipeline.core.workers import release_memory
from pipeline.executor import Executor, Workers, side_by_side, threads_for
from pipeline.fill import checksums
from pipeline.fill.checksums import DayChecksum
from pipeline.fill.filler import Filler, current_method, load_filler, with_history
from pipeline.home import kept_models
from pipeline.home.folder import Home
from pipeline.home.journal import ModelAndPrior, Pending
from pipeline.publish import maps
from pipeline.publish.maps import FilledDay
from pipeline.read import instruments
from pipeline.regrid.merge import Inputs
from pipeline.stores import catalogue, queue
from pipeline.stores.map_store import MapStore, by_chunk

# A batch reads its history anew, which takes about as long as filling three days.
BATCH_DAYS = 32
# Several connections let encoding, SQL and waits for the disk overlap.
_MOST_CONNECTIONS = 3


def make_maps(stores: Stores, executor: Executor) -> None:
    """Makes and publishes the queued days, oldest first. Call this under the writer lock."""
    home = stores.home
    with stores.transaction() as connection:
        batches = queue.batches(connection, BATCH_DAYS, partial(current_method, home))
        shares = maps.settled_shares(connection) if batches else {}
    if not batches:
        return
    done, total = 0, sum(map(len, batches))
    with executor.workers(home, len(batches)) as workers:
        store = stores.zarr.for_writing(batches[0][0].day, batches[-1][-1].day)
        job, ahead = _Job(stores, store, executor, workers, shares), workers.count + 1
        with threads_for(workers, 2 * ahead) as threads:

            def started() -> Iterator[tuple[Sequence[Pending], list[Future[None]]]]:
                regridding = []
                for batch in batches:
                    regridding.append(threads.submit(executor.run, "regrid", job.regridding(batch)))
                    yield batch, regridding.copy()

            for filled in threads.map(job.fill_once_regridded, started(), buffersize=ahead):
                executor.run("publish", partial(job.publish, filled))
                release_memory()
                executor.on_step("Days", done := done + len(filled), total)


@dataclass(frozen=True)
class Stores:
    home: Home
    engine: Engine
    zarr: MapStore
    # A rebuild does all its work in this one transaction.
    rebuild_connection: Connection | None = None

    @property
    def is_rebuilding(self) -> bool:
        return self.rebuild_connection is not None

    def transaction(self) -> AbstractContextManager[Connection]:
        return (
            self.engine.begin()
            if self.rebuild_connection is None
            else nullcontext(self.rebuild_connection)
        )


@dataclass
class _Job:
    """Holds a few numbers for each day, and never a map."""

    stores: Stores
    store: MapStore
    executor: Executor
    workers: Workers
    # These are the measured shares of the published days that no batch has asked for yet.
    unchecked: dict[date, float]
    fillers: dict[ModelAndPrior, Filler] = field(default_factory=dict)
    regridded: dict[date, tasks.RegriddedDay] = field(default_factory=dict)
    checksums: dict[date, DayChecksum] = field(default_factory=dict)

    def regridding(self, batch: Sequence[Pending]) -> partial[None]:
        """Plans a batch. Call this for each batch in turn, and from one thread."""
        home, own = self.stores.home, [each.day for each in batch]
        methods = {each.method for each in batch}
        self.fillers |= {each: load_filler(home, each) for each in methods}
        needed = with_history(own, max(self.fillers[x].model.history_days for x in methods))
        earlier = {day: self.unchecked.pop(day) for day in needed if day in self.unchecked}
        with self.stores.transaction() as connection:
            return partial(self._regrid, catalogue.inputs_of(connection, own), earlier)

    def _regrid(self, inputs: Inputs, earlier: dict[date, float]) -> None:
        call, instrument = self.workers.call, instruments.of_home(self.stores.home)
        parts = ({day: inputs[day] for day in some} for some in by_chunk(inputs))
        regridding = (partial(call, tasks.regrid, self.store, x, instrument) for x in parts)
        for found in side_by_side(regridding, self.workers.count):
            self.regridded |= found
            self.checksums |= {day: each.checksum for day, each in found.items()}
        reading = (
            partial(call, checksums.of_stored_days, self.store, x) for x in by_chunk(earlier)
        )
        for stored in side_by_side(reading, self.workers.count):
            self.checksums |= stored
        self.store.check_shares(earlier, {x: self.checksums[x].measured_share for x in earlier})

    def fill_once_regridded(
        self, work: tuple[Sequence[Pending], Sequence[Future[None]]]
    ) -> list[FilledDay]:
        batch, regridding = work
        for each in regridding:
            each.result()
        return self.executor.run("fill", partial(self._fill, batch))

    def _fill(self, batch: Sequence[Pending]) -> list[FilledDay]:
        """The days of each method share chunks with those of the others, so they take turns."""
        filled = []
        for method in dict.fromkeys(each.method for each in batch):
            own = [each.day for each in batch if each.method == method]
            filling = (partial(self.workers.fill, x) for x in self._tile_tasks(method, own))
            having_best = set[date]().union(*side_by_side(filling, self.workers.count))
            filled += [self._describe(day, method, day in having_best) for day in own]
        return sorted(filled, key=lambda each: each.day)

    def _tile_tasks(self, method: ModelAndPrior, own: Sequence[date]) -> Iterator[tasks.TileTask]:
        home, filler = self.stores.home, self.fillers[method]
        weights = kept_models.path_of(home, method.model).read_bytes()
        wanted = {day: self.regridded[day].typical for day in own}
        measured = frozenset(self._measured(with_history(own, filler.model.history_days)))
        for tile in tiles(home.grid.shape, filler.model.margin_cells):
            prior = tile.cut(filler.reduced_prior)
            yield tasks.TileTask(self.store, tile, weights, prior, wanted, measured)

    def _describe(self, day: date, method: ModelAndPrior, has_best: bool) -> FilledDay:
        history_days, own = self.fillers[method].model.history_days, self.regridded[day]
        window = with_history([day], history_days)
        return FilledDay(
            day,
            own.provenance,
            method,
            own.checksum.measured_share,
            checksums.basis(window, self.checksums, self.stores.home.grid),
            has_best,
            history_days,
            len(self._measured(window[:-1])),
        )

    def _measured(self, period: Sequence[date]) -> list[date]:
        return [x for x in period if x in self.checksums and self.checksums[x].measured_share]

    def publish(self, filled: Sequence[FilledDay]) -> None:
        """The days of each chunk share a transaction, so that the chunk is read only once."""
        by_day, stores = {each.day: each for each in filled}, self.stores

        def commit(some: Sequence[date]) -> None:
            source = maps.StoredMaps(self.store, self.workers.encode)
            with stores.transaction() as connection:
                chosen = [by_day[day] for day in some]
                changes = maps.publish(
                    connection, stores.home, chosen, source, stores.is_rebuilding
                )
            self.executor.changes |= changes

        committing = (partial(commit, some) for some in by_chunk(by_day))
        side_by_side(
            committing, 1 if stores.is_rebuilding else min(self.workers.count, _MOST_CONNECTIONS)
        )
