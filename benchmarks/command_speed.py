"""Whole commands beside their peers, start-up included, with the servers already up."""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median_low

import xarray as xr

from benchmarks.processes import NO2FILL, Cost, print_table
from benchmarks.sites import FIRST, YEAR_DAYS, Site, open_site
from pipeline.core import days
from pipeline.core.grid import MOROCCO, Grid

FINE = MOROCCO.model_copy(
    update={"columns": 608, "rows": 608, "lon_step": 19.2 / 608, "lat_step": 19.2 / 608}
)
BY_HAND = (sys.executable, Path(__file__).with_name("by_hand.py"))
POINT = "st_point(-7.55, 33.55, 4326)"
MORE_DAYS = 32
MANY_ROWS = 3_000_000


def compare(site: Site, count: int) -> Iterator[tuple[str, Cost, Cost | None]]:
    url, last = site.database_url, FIRST + (count - 1) * days.ONE_DAY
    ours = site.run(NO2FILL, "ingest", site.granules("all", range(count)))
    # The chain starts afresh each day, so more years would only repeat its first.
    timed = site.granules("timed", range(min(count, YEAR_DAYS)))
    peer = site.run(*BY_HAND, "ingest", timed, url, site.home.grid.rows)
    yield "`ingest`", ours, Cost(peer.seconds * max(count / YEAR_DAYS, 1), peer.gigabytes)
    if count >= YEAR_DAYS:
        more = site.granules("more", range(count, count + MORE_DAYS))
        yield f"`ingest` of {MORE_DAYS} more days", site.run(NO2FILL, "ingest", more), None
    end = min(last, FIRST + (YEAR_DAYS - 1) * days.ONE_DAY)
    series = f"select * from no2.at_point(-7.55, 33.55, '{FIRST}', '{end}')"
    theirs = f"select st_value(rast, {POINT}) from by_hand where st_intersects(rast, {POINT})"
    peer = site.best("psql", url, "-c", theirs)
    yield "`at_point` in `psql`", site.best("psql", url, "-c", series), peer
    yield "`at_point` in `sql`", site.best(NO2FILL, "sql", series), peer
    many = f"select n, n / 7.0 from generate_series(1, {MANY_ROWS}) n"
    peer = site.best("psql", url, "-c", f"copy ({many}) to stdout csv")
    yield f"`sql` of {MANY_ROWS:,} rows", site.best(NO2FILL, "sql", many), peer
    yield "`inputs list`", site.best(NO2FILL, "inputs", "list"), None
    yield "`status`", site.best(NO2FILL, "status", exits=1), None
    yield "`--help`", site.best(NO2FILL, "--help"), None
    exported, holed, filled = (site.folder / f"{x}.nc" for x in ("exported", "holed", "filled"))
    yield "`export`", site.best(NO2FILL, "export", FIRST, last, exported), None
    yield "`plot`", site.best(NO2FILL, "plot", last, site.folder / "day.png"), None
    with xr.open_dataset(exported) as maps:
        maps.no2.where(maps.observed).to_netcdf(holed)
    peer = site.best(*BY_HAND, "fill", holed, filled)
    yield "`fill`", site.best(NO2FILL, "fill", holed, filled), peer
    if count == YEAR_DAYS:
        yield (
            "`fill --model paper`",
            site.best(NO2FILL, "fill", holed, filled, "--model=paper"),
            peer,
        )
    middle = median_low(path.name for path in timed.iterdir())
    yield "`inputs remove` of a granule", site.run(NO2FILL, "inputs", "remove", middle), None


def main(count: int, grid: Grid = MOROCCO) -> None:
    with open_site(grid) as site:
        print_table(compare(site, count))
