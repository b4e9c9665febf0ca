"""A home with its database and Zarr store open, and in step with its inputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from sqlalchemy import Connection, Engine

from pipeline.core import days
from pipeline.core.errors import HomeError
from pipeline.fill.filler import current_method
from pipeline.home import journal
from pipeline.home.folder import Home
from pipeline.home.inputs import KeptInputs
from pipeline.publish import zones
from pipeline.stores import catalogue, queue
from pipeline.stores.database import open_database
from pipeline.stores.map_store import MapStore
from pipeline.stores.zarr_store import update_prior_store

_ENTRIES_AT_ONCE = 1000


@dataclass(frozen=True)
class Stores:
    home: Home
    engine: Engine
    cube: MapStore

    def pending_batches(self, connection: Connection) -> list[list[queue.Pending]]:
        """Call while `writing`."""
        span_days = self.home.grid.days_per_batch
        return queue.batches(connection, span_days, lambda: current_method(self.home))


@contextmanager
def open_stores(path: Path) -> Iterator[Stores]:
    home = Home.open(path)
    home.check_screening()
    with open_database(home) as engine:
        with home.writing():
            stores = Stores(home, engine, MapStore.open(home))
            with engine.connect() as connection:
                follow_inputs(connection, home)
                generations = catalogue.generation(connection), stores.cube.generation
            if home.record.generation is None or generations != (home.record.generation,) * 2:
                _start_generation(stores)
            update_prior_store(home)
            with engine.begin() as connection:
                zones.restore(connection, home)
        yield stores


def follow_inputs(connection: Connection, home: Home) -> None:
    """Take a new `inputs_url` only once all inputs are there. Call while `writing`."""
    archive, record = KeptInputs(home), home.record
    archive.claim()
    if record.inputs_url == home.settings.inputs_url:
        return
    there = {each.input.id for each in archive.entries() if archive.is_intact(each.input)}
    if catalogue.accepted_names(connection).keys() - there or (record.contents and not there):
        raise HomeError(
            f"{archive.folder} lacks inputs of this home; copy all of "
            f"{record.inputs_url or home.path / 'inputs'} there, or set inputs_url back"
        )
    home.update(inputs_url=home.settings.inputs_url)


def queue_everything(connection: Connection, home: Home, cause: str) -> None:
    """Each day is to be made with the model and prior that it had."""
    for entries in days.batches(list(KeptInputs(home).entries()), _ENTRIES_AT_ONCE):
        catalogue.register(connection, entries, cause)
    for day, method in journal.latest_methods(home).items():
        queue.pin(connection, day, method, cause)


def _start_generation(stores: Stores) -> None:
    """A store is new or was swapped. Left as it is, it would give maps from half the inputs."""
    home, generation = stores.home, uuid4().hex
    home.update(generation=generation)
    with stores.engine.begin() as connection:
        queue_everything(connection, home, "store replaced")
        if contents := home.record.contents:
            catalogue.record_contents(connection, contents)
        catalogue.set_generation(connection, generation)
    stores.cube.set_generation(generation)
