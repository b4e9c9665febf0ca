"""Remakes every map from what the home keeps: in one transaction, and in a Zarr store aside."""

import shutil
from collections import Counter
from datetime import date
from functools import partial
from uuid import uuid4

from sqlalchemy import Connection, Engine

from models.interface import OnStep
from pipeline.accept import inspect_granule
from pipeline.core.errors import BadInputError, HomeError
from pipeline.fill.filler import SlidingReader, fill_pending, load_filler
from pipeline.home.folder import Contents, Home
from pipeline.home.inputs import GRIDDED, Entry, KeptInputs
from pipeline.operate.verify import damaged_files
from pipeline.publish import zones
from pipeline.publish.maps import Change, mapped_days, write_day
from pipeline.regrid.merge import cells_of, measure_shared, satellites_of
from pipeline.stores import catalogue, layers, queue, zarr_store
from pipeline.stores.map_store import MAP_STORE, MapStore
from pipeline.stores.zarr_store import PRIOR_STORE, update_prior_store
from pipeline.sync import Stores, follow_inputs, queue_everything

_ASIDE = "rebuilding.zarr"


def rebuild(engine: Engine, home: Home, on_step: OnStep) -> Counter[Change]:
    with home.writing():
        if (before := home.record.contents) is None:
            raise HomeError(f"the home {home.path} holds no input to rebuild from")
        contents = before.model_copy(update={"screening": home.settings.screening})
        generation = uuid4().hex
        for name in (MAP_STORE, PRIOR_STORE):
            zarr_store.check_replaceable(home, name)
        zarr_store.delete(home, _ASIDE)
        shutil.rmtree(home.path / "reduced-priors", ignore_errors=True)
        load_filler.cache_clear()
        try:
            with engine.begin() as connection:
                rescreened = _prepare(connection, home, before, contents)
                aside = MapStore.open(home, _ASIDE)
                changes = _remake(Stores(home, engine, aside), connection, on_step)
                layers.refresh(connection, home, anew=True)
                catalogue.set_generation(connection, generation)
        except BaseException:
            zarr_store.delete(home, _ASIDE)
            raise
        # From here on, a crash leaves the generations unequal, and the next run finishes the work.
        home.update(contents=contents, generation=generation)
        for entry in rescreened:
            KeptInputs(home).record(entry)
        aside.describe()
        zarr_store.replace(home, _ASIDE, MAP_STORE)
        MapStore(home).set_generation(generation)
        zarr_store.delete(home, PRIOR_STORE)
        update_prior_store(home)
    return changes


def _prepare(
    connection: Connection, home: Home, before: Contents, contents: Contents
) -> list[Entry]:
    """Queue every day. Returns the granules that were screened anew."""
    follow_inputs(connection, home)
    if lost := list(damaged_files(connection, home)):
        raise HomeError("\n".join(["nothing was replaced; restore these from a backup:", *lost]))
    cause = "rebuild" if contents == before else "rebuild with new screening"
    queue_everything(connection, home, cause)
    queue.add(connection, [(x, cause) for x in mapped_days(connection, date.min, date.max)])
    catalogue.record_contents(connection, contents)
    zones.restore(connection, home, anew=True)
    archive, rescreened = KeptInputs(home), []
    for entry in archive.entries() if contents != before else ():
        if entry.input.kind != GRIDDED:
            try:
                _, anew = inspect_granule(home, archive.on_disk(entry.input), entry.input.id)
            except BadInputError as error:
                raise HomeError(f"nothing was replaced: {entry.input.name}: {error}") from None
            rescreened.append(anew)
        elif contents.screening.quantity != before.screening.quantity:
            raise HomeError(f"{entry.input.name} is gridded, so the quantity cannot be changed")
    catalogue.register(connection, rescreened, cause)
    return rescreened


def _remake(stores: Stores, connection: Connection, on_step: OnStep) -> Counter[Change]:
    home, total, changes = stores.home, queue.length(connection), Counter[Change]()
    read = SlidingReader(stores.cube.read_measured)
    for batch in stores.pending_batches(connection):
        measured = measure_shared(home, catalogue.inputs_by_day(connection, [x.day for x in batch]))
        stores.cube.write_measured(cells_of(measured))
        read.hold(cells_of(measured))
        made = fill_pending(batch, satellites_of(measured), partial(load_filler, home), read)
        stores.cube.write_filled({each.day: each.maps for each in made})
        for filled in made:
            changes[write_day(connection, home, filled, anew=True)] += 1
        on_step("Days", changes.total(), total)
    return changes
