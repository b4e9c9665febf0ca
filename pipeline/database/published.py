"""Reads published maps back."""

from dataclasses import dataclass
from datetime import date

from sqlalchemy import Connection, text

from models.interface import Maps
from pipeline.database.queue import Method
from pipeline.database.raster import decode_tiles
from pipeline.errors import HomeError
from pipeline.grid import Grid


@dataclass(frozen=True)
class PublishedDay:
    day: date
    maps: Maps
    provisional: bool
    method: Method


def mapped_days(connection: Connection, first: date, last: date) -> list[date]:
    query = text("select day from no2.days where day between :first and :last order by day")
    return list(connection.scalars(query, {"first": first, "last": last}))


def read_day(connection: Connection, grid: Grid, day: date) -> PublishedDay:
    rows = connection.execute(
        text("""
            select provisional, model, prior, st_asbinary(rast) as tile_bytes
            from no2.days join no2.maps using (day) where day = :day order by tile
        """),
        {"day": day},
    ).all()
    if not rows:
        raise no_map(connection, str(day))
    maps = decode_tiles([row.tile_bytes for row in rows], grid)
    return PublishedDay(day, maps, rows[0].provisional, Method(rows[0].model, rows[0].prior))


def no_map(connection: Connection, period: str) -> HomeError:
    first, last = connection.execute(text("select min(day), max(day) from no2.days")).one()
    held = f"this home's maps run from {first} to {last}" if first else "this home has none yet"
    return HomeError(f"there is no map for {period}; {held}")
