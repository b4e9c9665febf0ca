"""Times analysts' queries, on years of simulated maps.

usage: python -m benchmarks.sql_speed ZONES_FILE YEARS
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sqlalchemy import Connection

from benchmarks.processes import Cost, in_turns, print_table, timed
from models.interface import Maps
from pipeline.core import days
from pipeline.core.settings import forget_inherited_variables
from pipeline.day import Stores
from pipeline.home.folder import Home
from pipeline.home.inputs import Provenance
from pipeline.home.journal import ModelAndPrior
from pipeline.publish import zones
from pipeline.publish.maps import FilledDay, StoredMaps, publish
from pipeline.read.shapes import ZoneOptions, read_zones
from pipeline.stores.map_store import by_chunk
from pipeline.stores.prefect_server import stop_all
from pipeline.sync import open_stores, record_contents, sum_months

LAST = date(2025, 12, 31)
POINT = "st_point(-7.6, 33.6, 4326)"
_SLOW_SECONDS = 0.5
TOWN = f"st_buffer({POINT}, 0.3)"


def queries(year: int) -> dict[str, str]:
    whole, march = f"'{year}-01-01', '{year}-12-31'", f"'{year}-03-01', '{year}-03-31'"
    in_year = f"day between '{year}-01-01' and '{year}-12-31'"
    in_march, day = f"day between '{year}-03-01' and '{year}-03-31'", f"'{year}-03-05'"
    return {
        "`at_point`, a year": f"select * from no2.at_point(-7.6, 33.6, {whole})",
        "`point_mean`, a year": f"select * from no2.point_mean(-7.6, 33.6, {whole})",
        "`in_area`, a town's year": f"select * from no2.in_area({TOWN}, {whole})",
        "`area_mean`, a town's year": f"select * from no2.area_mean({TOWN}, {whole})",
        "`in_area`, a year of all regions": f"select * from no2.zones, no2.in_area(geom, {whole})",
        "`zone_days`, a year": f"select * from no2.zone_days where {in_year}",
        "`zone_means`, a year": f"select * from no2.zone_means({whole})",
        "`map`": f"select st_width(no2.map({day}))",
        "`mean_map`, a week": f"select st_width(no2.mean_map({day}, date {day} + 6))",
        "`mean_map`, a month": f"select st_width(no2.mean_map({march}))",
        "`mean_map`, a year": f"select st_width(no2.mean_map({whole}))",
        "`mean_map`, a year, observed only": f"select st_width(no2.mean_map({whole}, false, true))",
        "`maps`, a day's tiles": f"select st_asbinary(rast) from no2.maps where day = {day}",
        "`maps`, a month at a point, by `rast`": f"""
            select day, st_value(rast, 1, {POINT}) from no2.maps
            where {in_march} and st_intersects(st_convexhull(rast), {POINT})""",
    }


@contextmanager
def stored_years(zone_file: Path, years: int) -> Iterator[Stores]:
    """Gives a new home with these zones, and with noise in PostGIS and in Zarr."""
    with TemporaryDirectory() as folder:
        home = Home.open(Path(folder))
        try:
            with open_stores(home.path) as stores:
                zones.add(stores.engine, home, read_zones(zone_file, ZoneOptions()), replace=False)
                store(stores, days.between(date(LAST.year - years + 1, 1, 1), LAST))
                yield stores
        finally:
            stop_all(home)


def store(stores: Stores, period: list[date]) -> None:
    random, shape = np.random.default_rng(0), stores.home.grid.shape
    with stores.engine.begin() as connection:
        record_contents(connection, stores.home.accept_instrument("simulated noise"))
    stores.zarr.create()
    store = stores.zarr.for_writing(period[0], period[-1])
    for some in by_chunk(period):
        no2, sigma, chance = random.random((3, len(some), *shape), np.float32)
        maps = Maps.of(1e15 * no2, 1e15 * sigma, chance < 0.5)  # noqa: PLR2004
        store.write_filled({day: maps[number] for number, day in enumerate(some)})
        shares, method = maps.observed.mean((1, 2)).tolist(), ModelAndPrior("none", None)
        filled = [
            FilledDay(x, Provenance(), method, y, "") for x, y in zip(some, shares, strict=True)
        ]
        with stores.engine.begin() as connection:
            publish(connection, stores.home, filled, StoredMaps(store))
    sum_months(stores)
    with stores.engine.begin() as connection:
        connection.exec_driver_sql("analyze")


def time_queries(year: int, *connections: Connection) -> Iterator[tuple[str, list[Cost]]]:
    """Gives the best time of each query in each database, rows fetched."""
    for connection in connections:
        connection.exec_driver_sql("analyze no2.days, no2.zone_sums")
    for name, query in queries(year).items():
        runs = [partial(timed, partial(_fetch, each, query)) for each in connections]
        yield name, in_turns(*runs, rounds=15 if runs[0]().seconds < _SLOW_SECONDS else 2)


def _fetch(connection: Connection, query: str) -> None:
    connection.exec_driver_sql(query).all()


def main(zone_file: Path, years: int) -> None:
    with stored_years(zone_file, years) as stores, stores.engine.connect() as connection:
        print_table((name, cost) for name, (cost,) in time_queries(LAST.year, connection))


if __name__ == "__main__":
    forget_inherited_variables()
    main(Path(sys.argv[1]), int(sys.argv[2]))
