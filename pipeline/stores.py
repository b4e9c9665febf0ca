"""A home with its database and Zarr store open, and in step with its inputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from sqlalchemy import Connection, Engine

from pipeline import journal, prior
from pipeline.archive import Archive
from pipeline.cube import Cube
from pipeline.database import catalogue, queue
from pipeline.database.connection import open_database
from pipeline.home import Home
from pipeline.zones import keeping


@dataclass(frozen=True)
class Stores:
    home: Home
    engine: Engine
    cube: Cube


@contextmanager
def open_stores(path: Path) -> Iterator[Stores]:
    home = Home.open(path)
    home.check_screening()
    with open_database(home) as engine:
        with home.writing():
            stores = Stores(home, engine, Cube.open(home))
            with engine.connect() as connection:
                generations = catalogue.generation(connection), stores.cube.generation
            if home.record.generation is None or generations != (home.record.generation,) * 2:
                _start_generation(stores)
            prior.restore_store(home)
            with engine.begin() as connection:
                keeping.restore(connection, home)
        yield stores


def queue_everything(connection: Connection, home: Home, cause: str) -> None:
    """Each day is to be made with the model and prior that it had."""
    for entry in Archive(home).entries():
        catalogue.register(connection, entry, cause)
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
