"""Publishes each day whole, logs every change to a final one, and reads maps back."""

import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, date
from functools import partial
from io import BytesIO
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from sqlalchemy import Connection, Row, text

from models.interface import Floats, Maps, Measurements
from pipeline.core import days
from pipeline.core.errors import HomeError
from pipeline.core.grid import Grid
from pipeline.core.periods import Period
from pipeline.home import journal
from pipeline.home.folder import Home
from pipeline.home.inputs import Provenance
from pipeline.home.journal import ModelAndPrior
from pipeline.publish.encoding import TABLES, decode_day, encode_strip
from pipeline.stores import catalogue, queue

# Commands that only read the database should not wait for zarr to be imported.
if TYPE_CHECKING:
    from pipeline.stores.map_store import MapStore

Change = Literal["published", "revised", "withdrawn", "unchanged", "empty"]

# A smaller change to a map counts as rounding. Two homes with the same inputs must agree to 1e12.
_ROUNDING_MOLECULES_CM2 = 2e11
_CLEAR_CELLS = """
    delete from no2.blocks where day = :day;
    delete from no2.best_blocks where day = :day;
    delete from no2.zone_sums where day = :day
"""


@dataclass(frozen=True)
class FilledDay:
    """Describes a day whose map is in Zarr."""

    day: date
    provenance: Provenance
    method: ModelAndPrior
    observed_share: float
    # This checksum of the measurements, unlike one of the map, is free of the model's rounding.
    basis: str
    has_best: bool = False
    history_days: int = 0
    measured_history_days: int = 0


@dataclass(frozen=True)
class StoredMaps:
    """`run` calls a function with its arguments, here or on a worker."""

    store: MapStore
    run: Callable[..., Any] = operator.call


def publish(
    connection: Connection,
    home: Home,
    filled: Sequence[FilledDay],
    source: StoredMaps,
    rewrite: bool = False,
) -> dict[date, Change]:
    """Publishes days of one chunk, in order.

    `rewrite` also writes the cells of a day that has not changed, in case they are damaged.
    """
    changes, written = dict[date, Change](), list[FilledDay]()
    provisional = awaited(connection, home, {each.day for each in filled})
    query = text("select * from no2.days where day = :day")
    for each in filled:
        causes = queue.take(connection, each.day)
        old = connection.execute(query, {"day": each.day}).first()
        if old is not None and _is_unchanged(connection, source.store, old, each):
            changes[each.day], needs_cells = "unchanged", rewrite or not old.has_five_bands
            _update(connection, old, each, needs_cells)
        else:
            changes[each.day] = _replace(connection, old, each, causes, each.day in provisional)
            needs_cells = each.observed_share > 0
        if needs_cells:
            written.append(each)
    if written:
        _insert_cells(connection, source, written)
        journal.append(home, {each.day: each.method for each in written})
    return changes


def _update(connection: Connection, old: Row[Any], filled: FilledDay, clears_cells: bool) -> None:
    is_retimed = old.overpass_time != filled.provenance.overpass_time
    if clears_cells or is_retimed or old.basis != filled.basis:
        update = text("""
            update no2.days set has_five_bands = true,
                (basis, observed_share, measured_history_days, has_best, overpass_time) =
                    (:basis, :share, :measured_history_days, :has_best, :overpass_time)
            where day = :day
        """)
        connection.execute(update, _columns(filled))
    if clears_cells:
        connection.execute(text(_CLEAR_CELLS), {"day": filled.day})


def _replace(
    connection: Connection,
    old: Row[Any] | None,
    filled: FilledDay,
    causes: list[str],
    is_awaited: bool,
) -> Change:
    if old is not None:
        _retire(connection, old, causes, withdrawn=not filled.observed_share)
    if not filled.observed_share:
        connection.execute(text("delete from no2.skill where day = :day"), {"day": filled.day})
        return "empty" if old is None else "withdrawn"
    was_final = old is not None and not old.provisional
    _insert(connection, filled, is_awaited and not was_final)
    return "revised" if was_final else "published"


def _is_unchanged(
    connection: Connection, store: MapStore, old: Row[Any], filled: FilledDay
) -> bool:
    """Rounding alone can change the measurements' checksum, so then the maps are compared."""
    provenance = Provenance(tuple(old.satellites), tuple(old.processor_versions))
    if (ModelAndPrior(old.model, old.prior), provenance) != (filled.method, filled.provenance):
        return False
    if old.basis == filled.basis:
        return True
    if old.observed_share != filled.observed_share:
        return False
    published, _ = read_cells(connection, store.home.grid, filled.day)
    for strip in store.home.grid.strips:
        own, new = published[strip], store.read_filled(filled.day, filled.day, strip)[0]
        if not old.has_five_bands:
            own = replace(own, best=new.best, best_sigma=new.best_sigma)
        if not agree(own, new, _ROUNDING_MOLECULES_CM2):
            return False
    return True


def agree(one: Maps | Measurements, other: Maps | Measurements, molecules_cm2: float) -> bool:
    return all(
        np.allclose(x, y, 0, 0 if x.dtype == bool else molecules_cm2, equal_nan=True)
        for x, y in zip(vars(one).values(), vars(other).values(), strict=True)
    )


def days_unlike_journal(connection: Connection, home: Home) -> dict[date, ModelAndPrior]:
    """Finds the days for which the home names another model or prior than the database does."""
    query = text(
        "select day, model, prior from no2.days where day not in (select day from no2.pending)"
    )
    published = {row.day: ModelAndPrior(row.model, row.prior) for row in connection.execute(query)}
    methods = journal.latest_methods(home)
    return {day: method for day, method in methods.items() if published.get(day, method) != method}


def finalise(connection: Connection, home: Home) -> None:
    """Makes final the days that polls no longer wait on, unless they are about to change."""
    query = text("select day from no2.days where provisional except select day from no2.pending")
    candidates = set(connection.scalars(query))
    connection.execute(
        text("update no2.days set provisional = false where day = any(cast(:days as date[]))"),
        {"days": sorted(candidates - awaited(connection, home, candidates))},
    )


def awaited(connection: Connection, home: Home, candidates: set[date]) -> set[date]:
    """Gives those of the days that later polls may still change, by the clock if none has run.

    A day waits through the look-back, unless near-real-time granules have shown which orbits it
    has. It then waits for their offline ones, and so do the later days, whose fill draws on it.
    """
    settings = home.settings
    searched = (catalogue.searched_until(connection) or days.now()).astimezone(UTC).date()
    looked_back = searched - settings.look_back_days * days.ONE_DAY
    waited = searched - settings.offline_wait_days * days.ONE_DAY
    is_replaced = catalogue.near_real_time_days(connection, min(looked_back, waited))
    first = min([searched, *(x for x, done in is_replaced.items() if x >= waited and not done)])
    return {x for x in candidates if x >= first or (x >= looked_back and x not in is_replaced)}


def _retire(connection: Connection, old: Row[Any], causes: list[str], withdrawn: bool) -> None:
    connection.execute(
        text("""
            with gone as (delete from no2.days where day = :day returning *)
            insert into no2.revisions
                (day, cause, old_model, old_prior, old_observed_share, withdrawn)
            select day, :cause, model, prior, observed_share, :withdrawn
            from gone where not provisional
        """),
        {"day": old.day, "cause": "; ".join(causes), "withdrawn": withdrawn},
    )


def _insert(connection: Connection, filled: FilledDay, provisional: bool) -> None:
    connection.execute(
        text("""
            insert into no2.days (day, observed_share, provisional, satellites, model, prior,
                instrument, simulated, history_days, basis, processor_versions,
                measured_history_days, has_best, overpass_time)
            select :day, :share, :provisional, :satellites, :model, :prior,
                instrument, simulated, :history_days, :basis, :processors,
                :measured_history_days, :has_best, :overpass_time
            from no2.home
        """),
        _columns(filled) | {"provisional": provisional},
    )


def _columns(filled: FilledDay) -> dict[str, object]:
    return {
        "day": filled.day,
        "share": filled.observed_share,
        "satellites": list(filled.provenance.satellites),
        "processors": list(filled.provenance.processors),
        "overpass_time": filled.provenance.overpass_time,
        "model": filled.method.model,
        "prior": filled.method.prior,
        "history_days": filled.history_days,
        "measured_history_days": filled.measured_history_days,
        "has_best": filled.has_best,
        "basis": filled.basis,
    }


def _insert_cells(connection: Connection, source: StoredMaps, filled: Sequence[FilledDay]) -> None:
    cursor: Any = connection.connection.cursor()
    store, chosen, counts = source.store, [each.day for each in filled], np.zeros(len(filled))
    encode = partial(source.run, encode_strip, store, chosen)
    # The next strip is encoded while the database takes this one.
    with ThreadPoolExecutor(1) as thread:
        for encoded in thread.map(encode, store.home.grid.strips, buffersize=1):
            counts += encoded.measured_cells
            for table, rows in encoded.rows.items():
                copy = f"copy no2.{table} from stdin (format binary)"
                cursor.copy_expert(copy, BytesIO(rows), 2**18)
    found = dict(zip(chosen, counts / store.home.grid.cells, strict=True))
    store.check_shares({each.day: each.observed_share for each in filled}, found)
    for run in days.runs(chosen):
        sums = text("select no2.sum_zones(:first, :last)")
        connection.execute(sums, {"first": run[0], "last": run[-1]})


@dataclass(frozen=True)
class PublishedDay:
    day: date
    maps: Maps
    provisional: bool
    method: ModelAndPrior
    processors: list[str]


def mapped_days(connection: Connection, first: date, last: date) -> list[date]:
    query = text("select day from no2.days where day between :first and :last order by day")
    return list(connection.scalars(query, {"first": first, "last": last}))


def required_days(connection: Connection, period: Period) -> list[date]:
    """Lists the period's days that have a map, and fails if there is none."""
    if mapped := mapped_days(connection, period.first, period.last):
        return mapped
    raise _no_map(connection, days.span([period.first, period.last]))


def newest_day(connection: Connection) -> date | None:
    newest: date | None = connection.scalar(text("select max(day) from no2.days"))
    return newest


def settled_shares(connection: Connection) -> dict[date, float]:
    """Gives the measured share of each published day that is not about to change."""
    query = text(
        "select day, observed_share from no2.days where day not in (select day from no2.pending)"
    )
    return {row.day: row.observed_share for row in connection.execute(query)}


def read_day(connection: Connection, grid: Grid, day: date, with_best: bool = True) -> PublishedDay:
    """Use a `snapshot`, or hold the writer lock, since this takes several queries.

    Without the best estimate it takes half the time, but a sigma may be the one made for means.
    """
    query = text("select * from no2.days where day = :day")
    if (row := connection.execute(query, {"day": day}).first()) is None:
        raise _no_map(connection, str(day))
    maps, _ = read_cells(connection, grid, day, with_best)
    if np.isnan(maps.no2).any():
        raise HomeError(f"the database has lost part of the map of {day}; run `no2fill rebuild`")
    method = ModelAndPrior(row.model, row.prior)
    return PublishedDay(day, maps, row.provisional, method, row.processor_versions)


def read_cells(
    connection: Connection, grid: Grid, day: date, with_best: bool = True
) -> tuple[Maps, Floats]:
    """Gives a day's maps, and the sigma that means are made from."""
    cursor: Any = connection.connection.cursor()
    copies = {table: BytesIO() for table in TABLES}
    for table, copy in copies.items():
        is_wanted = with_best or table == "blocks"
        query = f"select * from no2.{table} where day = '{day}' and {is_wanted}"  # noqa: S608
        cursor.copy_expert(f"copy ({query}) to stdout (format binary)", copy)
    return decode_day({table: copy.getvalue() for table, copy in copies.items()}, grid.shape)


def _no_map(connection: Connection, period: str) -> HomeError:
    first, last = connection.execute(text("select min(day), max(day) from no2.days")).one()
    held = f"this home's maps run from {first} to {last}" if first else "this home has none yet"
    return HomeError(f"there is no map for {period}; {held}")
