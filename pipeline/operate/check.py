"""Tests the account, the stores, the disk, the device and a sample file. Nothing is ingested."""

from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
from sqlalchemy import text

from models import UNIT_MOLECULES_CM2, registry
from models.interface import Measurements, complete
from pipeline.core import days
from pipeline.core.errors import ProductError
from pipeline.core.findings import Finding, Findings, attempt, plausible_columns
from pipeline.fetch.data_store import CLOUD_MASKS, SCENES, DataStore
from pipeline.fetch.source import Fetcher
from pipeline.home import kept_models
from pipeline.home.folder import Home
from pipeline.home.inputs import KeptInputs, Options
from pipeline.learn.series import of_file
from pipeline.operate.concerns import free_gb
from pipeline.polling import source_of
from pipeline.prior.scenes import latest_available_day, midday, why_no_monthly_prior
from pipeline.read import instruments
from pipeline.read.formats import is_zip, unzip
from pipeline.read.granule import IMPOSSIBLE
from pipeline.read_through import inspect_granule, inspect_gridded
from pipeline.stores.database import as_reader, is_restricted, open_database
from pipeline.stores.map_store import MAP_STORE
from pipeline.stores.postgres import RESTRICTIONS
from pipeline.stores.zarr_store import claim

_SEARCHED = timedelta(days=7)


def findings(home: Home, file: Path | None, options: Options, of_prefect: Findings) -> Findings:
    """Tries each part in turn, and ends by examining `file` or the newest granule."""
    yield Finding("ok", "home", f"{home.path}: {home.grid}")
    with home.scratch() as folder:
        held = home.record.contents
        if file:
            yield Finding("note", "credentials", "not tried, since a file was given")
        elif held and not instruments.of_home(home):
            yield Finding("note", "credentials", f"a home of {held.instrument} needs no account")
        else:
            yield from attempt("credentials", partial(_account, home, folder))
        parts = {"database": _database, "storage": _storage, "disk": _disk, "device": _device}
        for topic, part in parts.items():
            yield from attempt(topic, partial(part, home))
        yield from of_prefect
        if sample := file or next(folder.iterdir(), None):
            yield from attempt("file", partial(_contents, home, sample, options))
        else:
            yield Finding("note", "file", "no granule could be had; name one to have it examined")


def _account(home: Home, folder: Path) -> Findings:
    """Downloads the newest granule over the grid into `folder`, if it can be had."""
    source = source_of(home)
    with Fetcher.of(source, home.settings) as fetcher:
        login = fetcher.call(source.log_in)
        listed = fetcher.search(days.now() - _SEARCHED, days.now(), home.grid)
        yield Finding("ok", "credentials", f"{source.name} accepts {login}")

        def newest() -> Findings:
            for product in reversed(listed):
                fetcher.download(product, path := folder / (product.safe_name + source.suffix))
                if path.exists():
                    yield Finding("ok", "licence", f"downloaded {product.id}")
                    return
            raise ProductError(f"no granule over the grid in the last {_SEARCHED.days} days")

        yield from attempt("licence", newest)
        if reason := why_no_monthly_prior(home):
            words = f"SEVIRI's are not tried, since `serve` builds no prior: {reason}"
            yield Finding("note", "licence", words)
        else:
            for collection in (SCENES, CLOUD_MASKS):
                yield from attempt("licence", partial(_licence, home, fetcher, collection))


def _licence(home: Home, fetcher: Fetcher, collection: str) -> Findings:
    store = DataStore.of(home, collection)
    day = latest_available_day(home.grid, home.settings.seviri_delay_hours)
    slot = midday(day, home.grid)
    if listed := fetcher.with_source(store).search(slot, slot + timedelta(minutes=10)):
        fetcher.call(store.try_licence, listed[0])
        yield Finding("ok", "licence", f"{collection}: a download starts")
    else:
        yield Finding("note", "licence", f"{collection}: nothing of {slot:%F %R} to try it on")


def _database(home: Home) -> Findings:
    query = text("""
        select split_part(current_setting('server_version'), ' ', 1), postgis_lib_version(),
            has_table_privilege('no2.blocks', 'insert')
                and current_setting('transaction_read_only') = 'off'
    """)
    with open_database(home) as engine, engine.connect() as connection:
        server, postgis, can_write = connection.execute(query).one()
        words = f"PostgreSQL {server}, PostGIS {postgis}, {'not ' * (not can_write)}writable"
        yield Finding.of(can_write, "database", words)
        with as_reader(engine, home) as reader:
            # Older versions of PostGIS and GEOS fail only here.
            reader.execute(text("select no2.as_shape(st_makeenvelope(0, 0, 1, 1))"))
            yield Finding("ok", "database", f"analysts log in as {reader.engine.url.username}")
            if not is_restricted(reader):
                yield Finding(
                    "FAIL",
                    "database",
                    f"that role could stop the service; run {RESTRICTIONS} as a superuser, and "
                    "give the role a connection limit",
                )


def _storage(home: Home) -> Findings:
    if home.settings.inputs_url:
        KeptInputs(home).claim()
        yield Finding("ok", "storage", home.settings.inputs_url)
    if home.settings.zarr_url:
        claim(home, MAP_STORE)
        yield Finding("ok", "storage", home.zarr_url)


def _disk(home: Home) -> Findings:
    free, least = free_gb(home), home.settings.least_free_gb
    yield Finding.of(free >= least, "disk", f"{free:g} GB free; least_free_gb is {least:g}")


def _device(home: Home) -> Findings:
    name = kept_models.current(home)
    model = registry.load(kept_models.path_of(home, name))
    level = np.full((model.history_days + 1, 64, 64), UNIT_MOLECULES_CM2, np.float32)
    level[-1, 16:48, 16:48] = np.nan
    filled = complete(model, Measurements.of(level), None).no2
    where = registry.gpu_name() or f"the CPU, {registry.cpu_threads()} thread(s)"
    holds = np.allclose(filled, UNIT_MOLECULES_CM2, rtol=0.5)
    yield Finding.of(
        holds, "device", f"{name} {'fills' if holds else 'spoils'} a test map on {where}"
    )


def _contents(home: Home, path: Path, options: Options) -> Findings:
    """Examines a granule or a gridded file, or each of those in a zip archive."""
    with home.scratch() as folder:
        for each in unzip(path, folder) if is_zip(path) else [path]:
            yield Finding("ok", "file", ascii(each.name)[1:-1])
            if instrument := instruments.of_granule(each):
                yield from instrument.reader.examine(each, home.settings.screening)
                home.check_instrument(inspect_granule(home, each, "", instrument)[0])
            else:
                yield from _gridded(home, each, options)


def _gridded(home: Home, path: Path, options: Options) -> Findings:
    """Ends by reading the whole file as `ingest` would, so that the same causes refuse it."""
    with of_file(path, options) as daily:
        yield Finding.of(
            daily.grid.overlaps(home.grid), "grid", f"{daily.grid}; must meet the home's"
        )
        yield Finding.of(daily.instrument, "instrument", daily.instrument or "pass --instrument")
        yield Finding("ok", "days", f"{len(daily.days)}, {days.span(daily.days)}")
        _, no2 = next(daily.measured(), (None, daily.read(daily.days[0], daily.days[0]).no2))
        yield plausible_columns(no2, home.settings.quantity)
    if daily.instrument and daily.grid.overlaps(home.grid):
        instrument, entry = inspect_gridded(home, path, "", options)
        home.check_instrument(instrument)
        yield Finding("ok", "screening", f"{IMPOSSIBLE}: {entry.pixels.get(IMPOSSIBLE, 0)}")
