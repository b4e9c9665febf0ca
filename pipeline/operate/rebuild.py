"""Remakes every map from the home's files, and replaces nothing until all are made."""

import shutil
from collections import Counter
from datetime import date
from uuid import uuid4

from sqlalchemy import Connection, Engine

from models.interface import OnStep
from pipeline import sync
from pipeline.core.errors import BadInputError, HomeError
from pipeline.day import Stores
from pipeline.executor import Executor
from pipeline.fill.filler import load_filler
from pipeline.home.folder import Contents, Home
from pipeline.home.inputs import GRIDDED, Entry, KeptInputs
from pipeline.operate.verify import inspect_files
from pipeline.publish.maps import Change, mapped_days
from pipeline.read import instruments
from pipeline.read_through import inspect_granule
from pipeline.stores import catalogue, queue, zarr_store
from pipeline.stores.map_store import MAP_STORE, MapStore

_NEW_STORE = "rebuilding.zarr"


def rebuild(engine: Engine, home: Home, on_step: OnStep) -> Counter[Change]:
    """The maps go into one transaction and into a second Zarr store, which is then swapped in."""
    with home.writer_lock():
        if (before := home.record.contents) is None:
            raise HomeError(f"the home {home.path} holds no input to rebuild from")
        contents = before.model_copy(update={"screening": home.settings.screening})
        generation, executor, new_maps = uuid4().hex, Executor(on_step), MapStore(home, _NEW_STORE)
        for name in (MAP_STORE, zarr_store.PRIOR_STORE):
            zarr_store.check_replaceable(home, name)
        zarr_store.delete(home, _NEW_STORE)
        shutil.rmtree(home.path / "reduced-priors", ignore_errors=True)
        load_filler.cache_clear()
        try:
            with engine.begin() as connection:
                rescreened = _queue_every_day(connection, home, before, contents)
                zarr_store.delete(home, zarr_store.PRIOR_STORE)
                sync.synchronise(Stores(home, engine, new_maps, connection), executor)
                sync.record_contents(connection, contents)
                screening = sync.screening(connection, contents)
                catalogue.set_generation(connection, generation)
        except BaseException:
            zarr_store.delete(home, _NEW_STORE)
            raise

        # From here on, a crash leaves the generations unequal, and the next run finishes the
        # work. If the screening was changed, that run has to be another rebuild.
        home.update(contents=contents, generation=generation)
        for entry in rescreened:
            KeptInputs(home).record(entry)
        new_maps.describe(instruments.describe(contents, screening))
        zarr_store.replace(home, _NEW_STORE, MAP_STORE)
        MapStore(home).set_generation(generation)
    return Counter(executor.changes.values())


def _queue_every_day(
    connection: Connection, home: Home, before: Contents, contents: Contents
) -> list[Entry]:
    """Returns the entries of the granules, if they had to be screened anew."""
    sync.prepare_home(connection, home)
    entries, lost = inspect_files(connection, home)
    if lost:
        raise HomeError("\n".join(["nothing was replaced; restore these from a backup:", *lost]))
    cause = "rebuild" if contents == before else "rebuild with new screening"
    sync.queue_every_day(connection, home, entries, cause)
    queue.add(connection, [(day, cause) for day in mapped_days(connection, date.min, date.max)])

    kept, instrument, rescreened = KeptInputs(home), instruments.of_home(home), []
    for each in [entry.input for entry in entries] if contents != before else ():
        if instrument and each.kind != GRIDDED:
            try:
                _, entry = inspect_granule(home, kept.on_disk(each), each.id, instrument)
                rescreened.append(entry.model_copy(update={"input": each}))
            except BadInputError as error:
                raise HomeError(f"nothing was replaced: {each.name}: {error}") from None
        elif contents.screening.quantity != before.screening.quantity:
            raise HomeError(f"{each.name} is gridded, so the quantity cannot be changed")
    catalogue.register(connection, rescreened, cause)
    return rescreened
