"""Times analysts' queries as the read-only role, on years of simulated maps, beside textbook ones.

usage: python -m benchmarks.sql_speed ZONES_FILE YEARS
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sqlalchemy import Connection

from models.interface import Maps, Measurements
from pipeline.core import days
from pipeline.core.settings import forget_inherited_variables
from pipeline.day import Stores
from pipeline.fill.filler import FilledDay
from pipeline.home.folder import Home
from pipeline.home.inputs import Provenance
from pipeline.home.journal import ModelAndPrior
from pipeline.publish import zones
from pipeline.publish.maps import publish_all
from pipeline.read.shapes import ZoneOptions, read_zones
from pipeline.stores.database import as_reader
from pipeline.stores.prefect_server import stop_all
from pipeline.sync import open_stores, record_contents, sum_months

LAST = date(2025, 12, 31)
YEAR = "'2025-01-01', '2025-12-31'"
IN_YEAR = "day between '2025-01-01' and '2025-12-31'"
POINT = "st_point(-7.6, 33.6, 4326)"
QUERIES = {
    "A year at a point: `at_point`": f"select * from no2.at_point(-7.6, 33.6, {YEAR})",
    "The same with `ST_Value`": f"""
        select day, st_value(rast, 1, {POINT}), st_value(rast, 2, {POINT}),
            st_value(rast, 3, {POINT})
        from no2.maps where {IN_YEAR} and st_intersects(st_convexhull(rast), {POINT})""",
    "A year of every zone: `zone_days`": f"select * from no2.zone_days where {IN_YEAR}",
    "The same with `in_area`": f"select name, a.* from no2.zones, no2.in_area(geom, {YEAR}) a",
    "The same with `ST_Clip`": f"""
        select name, day, (st_summarystatsagg(st_clip(rast, 1, geom, true), 1, true)).mean
        from no2.maps join no2.zones on st_intersects(st_convexhull(rast), geom)
        where {IN_YEAR} group by name, day""",
    "A month's mean map: `mean_map`": "select st_width(no2.mean_map('2025-12-01', '2025-12-31'))",
    "The same with `ST_Union`": """
        select st_width(st_union(rast, 1, 'MEAN')) from no2.maps
        where day >= '2025-12-01' group by tile""",
    "A year's mean map: `mean_map`": f"select st_width(no2.mean_map({YEAR}))",
    "The same from mid-month": "select st_width(no2.mean_map('2024-03-15', '2025-03-14'))",
    "With `observed_only`": f"select st_width(no2.mean_map({YEAR}, observed_only => true))",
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
    stores.zarr.write_measured({x: Measurements.empty(shape) for x in (period[0], period[-1])})
    for batch in days.batches(period, 64):
        filled = []
        for day in batch:
            no2, sigma, chance = random.random((3, *shape), np.float32)
            maps = Maps.of(1e15 * no2, 1e15 * sigma, chance < 0.5)  # noqa: PLR2004
            filled.append(FilledDay(day, maps, Provenance(), ModelAndPrior("none", None), 0, ""))
        stores.zarr.write_filled({each.day: each.maps for each in filled})
        publish_all(stores.engine, stores.home, filled)
    sum_months(stores)
    with stores.engine.begin() as connection:
        connection.exec_driver_sql("analyze")


def milliseconds(connection: Connection, query: str) -> float:
    """The median of up to 21 runs, rows fetched; no more start after five seconds."""
    times: list[float] = []
    while len(times) < 21 and sum(times) < 5:  # noqa: PLR2004
        start = time.perf_counter()
        connection.exec_driver_sql(query).all()
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def main(zone_file: Path, years: int) -> None:
    with stored_years(zone_file, years) as stores, as_reader(stores.engine, stores.home) as reader:
        reader.exec_driver_sql("set statement_timeout = 0")
        for name, query in QUERIES.items():
            print(f"| {name} | {milliseconds(reader, query):,.1f} |", flush=True)


if __name__ == "__main__":
    forget_inherited_variables()
    main(Path(sys.argv[1]), int(sys.argv[2]))
