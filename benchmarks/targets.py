"""`ingest`, `fill` and the database, each beside its peer and beside release 0.1.0."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import xarray as xr
from sqlalchemy import Connection, make_url, text

from benchmarks import sql_speed
from benchmarks.mosaic import TRAIN, write_mosaic
from benchmarks.processes import NO2FILL, Cost
from benchmarks.release import release_command
from benchmarks.sites import FINE, FIRST, YEAR_DAYS, Site, open_site
from pipeline.core import days
from pipeline.core.grid import MOROCCO, Grid
from pipeline.stores.database import engine_for

BY_HAND = (sys.executable, Path(__file__).with_name("by_hand.py"))
REGIONS = TRAIN.parents[1] / "morocco/regions.geojson"
MOSAIC = MOROCCO.model_copy(
    update={"columns": 704, "rows": 704, "lon_step": 19.2 / 704, "lat_step": 19.2 / 704}
)
FINE_DAYS = 100
# The chain starts afresh each day, so it is timed on one day in so many.
SAMPLED = 5
TABLES_SIZE = text("""
    select sum(pg_total_relation_size(relid)) from pg_stat_user_tables where schemaname = 'no2'
""")

type Row = tuple[str, Cost, Cost | None, Cost | None]


@dataclass(frozen=True)
class Installation:
    """Holds one version of no2fill, and a home of its own whose servers are up."""

    site: Site
    program: tuple[object, ...]

    def run(self, *arguments: object) -> Cost:
        return self.site.run(*self.program, *arguments)

    @contextmanager
    def database(self) -> Iterator[Connection]:
        engine = engine_for(make_url(self.site.database_url))
        with engine.connect() as connection:
            yield connection
        engine.dispose()


def both[Result](grid: Grid, first: Path, work: Callable[[Installation], Result]) -> list[Result]:
    """Does the work with today's code and with the release, once each has ingested `first`."""
    results = []
    for program in ((NO2FILL,), release_command()):
        with open_site(grid, program) as site:
            (installation := Installation(site, program)).run("ingest", first)
            results.append(work(installation))
    return results


def by_hand(site: Site, job: str, inputs: Path, share: float) -> Cost:
    cost = site.run(*BY_HAND, job, inputs, site.database_url, site.home.grid.rows)
    return replace(cost, seconds=cost.seconds / share)


def morocco() -> Iterator[Row]:
    with open_site() as site:
        year, first = site.granules("year", range(YEAR_DAYS)), site.granules("0", range(-365, -364))
        later = [site.granules(str(x), range(x, x + 1)) for x in range(YEAR_DAYS, YEAR_DAYS + 3)]

        def measure(own: Installation) -> tuple[Cost, Cost, float, dict[str, Cost], Cost]:
            with own.database() as connection:
                before = connection.scalar(TABLES_SIZE)
            whole = own.run("ingest", year)
            with own.database() as connection:
                size = float(connection.scalar(TABLES_SIZE) - before) / YEAR_DAYS / MOROCCO.cells
            day = min((own.run("ingest", x) for x in later), key=lambda cost: cost.seconds)
            own.run("zones", "load", REGIONS)
            with own.database() as connection:
                queries = sql_speed.time_queries(connection, FIRST.year)
            own.run("export", FIRST, FIRST.replace(month=12, day=31), site.folder / "year.nc")
            with xr.open_dataset(site.folder / "year.nc") as maps:
                maps.no2.where(maps.observed).to_netcdf(site.folder / "holed.nc")
            return whole, day, size, queries, own.run("fill", *files)

        files = site.folder / "holed.nc", site.folder / "filled.nc"
        whole, day, size, queries, fill = zip(*both(MOROCCO, first, measure), strict=True)
        sample = site.granules("sample", range(0, YEAR_DAYS, SAMPLED))
        for job, peer in (("ingest", "the chain"), ("merge", "`harpmerge` alone")):
            beside = by_hand(site, job, sample, 1 / SAMPLED)
            yield f"`ingest` of a year of granules; {peer}", whole[0], beside, whole[1]
        yield "`ingest` of one more day", day[0], by_hand(site, "ingest", later[0], 1), day[1]
        yield "`fill` of that year", fill[0], site.run(*BY_HAND, "fill", *files), fill[1]
        for name, ours in queries[0].items():
            yield name, ours, None, queries[1].get(name)
        print("\nBytes in the database for each cell and day: {:.1f} and {:.1f}.".format(*size))


def real_year() -> Iterator[Row]:
    with open_site() as site:
        for name, source in (("Asia", TRAIN / "no2.nc"), ("Italy", TRAIN / "italy/no2.nc")):
            job = "fill", source, site.folder / "filled.nc"
            costs = (site.run(*x, *job) for x in ((NO2FILL,), BY_HAND, release_command()))
            yield f"`fill` of a real year over {name}", *costs


def fine_granules() -> Iterator[Row]:
    with open_site(FINE) as site:
        inputs, first = (
            site.granules("all", range(FINE_DAYS)),
            site.granules("0", range(-365, -364)),
        )
        ours, release = both(FINE, first, lambda own: own.run("ingest", inputs))
        sample = site.granules("sample", range(0, FINE_DAYS, SAMPLED))
        peer = by_hand(site, "ingest", sample, 1 / SAMPLED)
        yield (
            f"`ingest` of {FINE_DAYS} days of granules on {FINE.cells:,} cells",
            ours,
            peer,
            release,
        )


def fine_mosaic() -> Iterator[Row]:
    period = days.between(FIRST, FIRST + (FINE_DAYS - 1) * days.ONE_DAY)
    with open_site(MOSAIC) as site:
        inputs, first, sample = (
            write_mosaic(site.folder / f"{number}.nc", MOSAIC, some)
            for number, some in enumerate((period, [FIRST.replace(2013)], period[::SAMPLED]))
        )
        ours, release = both(MOSAIC, first, lambda own: own.run("ingest", inputs))
        peer = by_hand(site, "load", sample, 1 / SAMPLED)
        yield f"`ingest` of {FINE_DAYS} gridded days on {MOSAIC.cells:,} cells", ours, peer, release
