"""`ingest`, `fill` and the database, each beside its peer and beside release 0.1.0."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import xarray as xr
from sqlalchemy import Connection, make_url, text

from benchmarks import sql_speed
from benchmarks.mosaic import TRAIN, write_mosaic
from benchmarks.processes import NO2FILL, Cost, in_turns
from benchmarks.release import release_command
from benchmarks.sites import FINE, FIRST, YEAR_DAYS, Site, open_site
from pipeline.core import days
from pipeline.core.grid import MOROCCO, Grid
from pipeline.stores import prefect_server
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

    def size(self) -> float:
        with self.database() as connection:
            return float(connection.scalar(TABLES_SIZE))

    @contextmanager
    def database(self) -> Iterator[Connection]:
        engine = engine_for(make_url(self.site.database_url))
        with engine.connect() as connection:
            yield connection
        engine.dispose()


@contextmanager
def both(grid: Grid, first: Path) -> Iterator[list[Installation]]:
    """Gives today's code and the release, once each has ingested `first`."""
    with ExitStack() as stack:
        programs = (NO2FILL,), release_command()
        found = [Installation(stack.enter_context(open_site(grid, x)), x) for x in programs]
        for each in found:
            each.run("ingest", first)
        yield found


@contextmanager
def peers_site(grid: Grid = MOROCCO) -> Iterator[Site]:
    """An idle Prefect server takes some of a core, and the peers need none."""
    with open_site(grid) as site:
        prefect_server.stop(site.home)
        yield site


def by_hand(site: Site, job: str, inputs: Path, share: float) -> Cost:
    cost = site.run(*BY_HAND, job, inputs, site.database_url, site.home.grid.rows)
    return replace(cost, seconds=cost.seconds / share)


def morocco() -> Iterator[Row]:
    with peers_site() as site, both(MOROCCO, site.granules("0", range(-365, -364))) as versions:
        year, before = site.granules("year", range(YEAR_DAYS)), [x.size() for x in versions]
        sample = site.granules("sample", range(0, YEAR_DAYS, SAMPLED))
        ours, release = (each.run("ingest", year) for each in versions)
        for job, peer in (("ingest", "the chain"), ("merge", "`harpmerge` alone")):
            beside = by_hand(site, job, sample, 1 / SAMPLED)
            yield f"`ingest` of a year of granules; {peer}", ours, beside, release
        sizes = [
            (x.size() - y) / YEAR_DAYS / MOROCCO.cells
            for x, y in zip(versions, before, strict=True)
        ]

        later = [site.granules(str(x), range(x, x + 1)) for x in range(YEAR_DAYS, YEAR_DAYS + 7)]
        ours, release = in_turns(
            *(partial(_ingest_next, x, iter(later)) for x in versions), rounds=len(later)
        )
        yield "`ingest` of one more day", ours, by_hand(site, "ingest", later[0], 1), release

        versions[0].run("export", FIRST.year, exported := site.folder / "year.nc")
        with xr.open_dataset(exported) as maps:
            maps.no2.where(maps.observed).to_netcdf(holed := site.folder / "holed.nc")
        yield "`fill` of that year", *filling(site, holed)

        for each in versions:
            each.run("zones", "load", REGIONS)
        with versions[0].database() as today, versions[1].database() as released:
            for name, (ours, release) in sql_speed.time_queries(FIRST.year, today, released):
                yield name, ours, None, release
        print("\nBytes in the database for each cell and day: {:.1f} and {:.1f}.".format(*sizes))


def _ingest_next(installation: Installation, inputs: Iterator[Path]) -> Cost:
    return installation.run("ingest", next(inputs))


def filling(site: Site, source: Path) -> list[Cost]:
    job, programs = (
        ("fill", source, site.folder / "filled.nc"),
        ((NO2FILL,), BY_HAND, release_command()),
    )
    return in_turns(*(partial(site.run, *program, *job) for program in programs), rounds=2)


def real_year() -> Iterator[Row]:
    with peers_site() as site:
        for name, source in (("Asia", TRAIN / "no2.nc"), ("Italy", TRAIN / "italy/no2.nc")):
            yield f"`fill` of a real year over {name}", *filling(site, source)


def fine_granules() -> Iterator[Row]:
    with peers_site(FINE) as site:
        inputs, first = (
            site.granules("all", range(FINE_DAYS)),
            site.granules("0", range(-365, -364)),
        )
        with both(FINE, first) as versions:
            ours, release = (each.run("ingest", inputs) for each in versions)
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
    with peers_site(MOSAIC) as site:
        inputs, first, sample = (
            write_mosaic(site.folder / f"{number}.nc", MOSAIC, some)
            for number, some in enumerate((period, [FIRST.replace(2013)], period[::SAMPLED]))
        )
        with both(MOSAIC, first) as versions:
            ours, release = (each.run("ingest", inputs) for each in versions)
        peer = by_hand(site, "load", sample, 1 / SAMPLED)
        yield f"`ingest` of {FINE_DAYS} gridded days on {MOSAIC.cells:,} cells", ours, peer, release
