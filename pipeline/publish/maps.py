"""Publishes each day whole, logs every change to a final one, and reads maps back."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, date
from functools import partial
from io import BytesIO, StringIO
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from sqlalchemy import Connection, Engine, Row, text

from models.interface import Maps, Measurements
from pipeline.core import days
from pipeline.core.errors import HomeError
from pipeline.core.grid import Grid
from pipeline.core.periods import Period
from pipeline.home import journal
from pipeline.home.folder import Home
from pipeline.home.inputs import Provenance
from pipeline.home.journal import ModelAndPrior
from pipeline.publish.encoding import decode_tiles, encode_blocks, encode_tiles
from pipeline.stores import catalogue, queue

if TYPE_CHECKING:
    from pipeline.fill.filler import FilledDay

Change = Literal["published", "revised", "withdrawn", "unchanged", "empty"]

# Three connections let encoding, SQL and waits for the disk overlap.
_CONNECTIONS = 3
# A smaller change to a map counts as rounding. Two homes with the same inputs must agree to 1e12.
_ROUNDING_MOLECULES_CM2 = 2e11
_PUBLISHED_DAY = """
    select *, exists (select from no2.best_blocks where day = :day) as has_five_bands
    from no2.days where day = :day
"""
_CLEAR_CELLS = """
    delete from no2.maps where day = :day;
    delete from no2.blocks where day = :day;
    delete from no2.best_blocks where day = :day;
    delete from no2.zone_sums where day = :day
"""


def publish_all(engine: Engine, home: Home, filled: Sequence[FilledDay]) -> dict[date, Change]:
    """Publishes several days at once, each in a transaction of its own."""
    with ThreadPoolExecutor(_CONNECTIONS) as threads:
        changes = threads.map(partial(publish, engine, home), filled)
        return {each.day: change for each, change in zip(filled, changes, strict=True)}


def publish(engine: Engine, home: Home, filled: FilledDay) -> Change:
    with engine.begin() as connection:
        return write_day(connection, home, filled)


def write_day(
    connection: Connection, home: Home, filled: FilledDay, rewrite: bool = False
) -> Change:
    """`rewrite` also writes the cells of a day that has not changed, in case they are damaged."""
    causes, key = queue.take(connection, filled.day), {"day": filled.day}
    old = connection.execute(text(_PUBLISHED_DAY), key).first()
    has_map = bool(filled.maps.observed.any())
    if old is None and not has_map:
        return "empty"
    if old is not None and _is_unchanged(connection, home, old, filled):
        rewrite |= not old.has_five_bands
        is_retimed = old.overpass_time != filled.provenance.overpass_time
        if rewrite or is_retimed or old.basis != filled.basis:
            update = text("""
                update no2.days
                set (basis, observed_share, measured_history_days, has_best, overpass_time) =
                    (:basis, :share, :measured_history_days, :has_best, :overpass_time)
                where day = :day
            """)
            connection.execute(update, _columns(filled))
        if rewrite:
            connection.execute(text(_CLEAR_CELLS), key)
            _insert_cells(connection, home, filled)
            journal.append(home, filled.day, filled.method)
        return "unchanged"

    if old is not None:
        _retire(connection, old, causes, withdrawn=not has_map)
    if not has_map:
        connection.execute(text("delete from no2.skill where day = :day"), key)
        return "withdrawn"
    was_final = old is not None and not old.provisional
    is_provisional = not was_final and bool(awaited(connection, home, {filled.day}))
    _insert(connection, filled, is_provisional)
    _insert_cells(connection, home, filled)
    journal.append(home, filled.day, filled.method)
    return "revised" if was_final else "published"


def _is_unchanged(connection: Connection, home: Home, old: Row[Any], filled: FilledDay) -> bool:
    """Rounding alone can change the measurements' checksum, so then the maps are compared."""
    provenance = Provenance(tuple(old.satellites), tuple(old.processor_versions))
    if (ModelAndPrior(old.model, old.prior), provenance) != (filled.method, filled.provenance):
        return False
    if old.basis == filled.basis:
        return True
    if old.observed_share != _observed_share(filled):
        return False
    try:
        published = read_day(connection, home.grid, filled.day).maps
    # The published map has lost tiles.
    except HomeError, ValueError:
        return False
    if not old.has_five_bands:
        published = replace(published, best=filled.maps.best, best_sigma=filled.maps.best_sigma)
    return agree(published, filled.maps, _ROUNDING_MOLECULES_CM2)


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
        "share": _observed_share(filled),
        "satellites": list(filled.provenance.satellites),
        "processors": list(filled.provenance.processors),
        "overpass_time": filled.provenance.overpass_time,
        "model": filled.method.model,
        "prior": filled.method.prior,
        "history_days": filled.history_days,
        "measured_history_days": filled.measured_history_days,
        "has_best": filled.maps.has_best,
        "basis": filled.basis,
    }


def _observed_share(filled: FilledDay) -> float:
    return float(filled.maps.observed.mean())


def _insert_cells(connection: Connection, home: Home, filled: FilledDay) -> None:
    tiles = enumerate(encode_tiles(filled.maps, home.grid))
    rows = "".join(f"{filled.day}\t{number}\t{tile.hex()}\n" for number, tile in tiles)
    cursor: Any = connection.connection.cursor()
    cursor.copy_expert("copy no2.maps (day, tile, rast) from stdin", StringIO(rows), 2**18)
    for table, blocks in encode_blocks(filled.day, filled.maps).items():
        cursor.copy_expert(f"copy no2.{table} from stdin (format binary)", BytesIO(blocks), 2**18)
    connection.execute(text("select no2.sum_zones(:day, :day)"), {"day": filled.day})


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


def read_day(connection: Connection, grid: Grid, day: date) -> PublishedDay:
    rows = connection.execute(
        text("""
            select provisional, model, prior, processor_versions, st_asbinary(rast) as tile_bytes
            from no2.days join no2.maps using (day) where day = :day order by tile
        """),
        {"day": day},
    ).all()
    if not rows:
        raise _no_map(connection, str(day))
    maps = decode_tiles([row.tile_bytes for row in rows], grid)
    row = rows[0]
    method = ModelAndPrior(row.model, row.prior)
    return PublishedDay(day, maps, row.provisional, method, row.processor_versions)


def _no_map(connection: Connection, period: str) -> HomeError:
    first, last = connection.execute(text("select min(day), max(day) from no2.days")).one()
    held = f"this home's maps run from {first} to {last}" if first else "this home has none yet"
    return HomeError(f"there is no map for {period}; {held}")
