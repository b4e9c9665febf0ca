"""The other commands, start-up included, with the servers already up."""

from collections.abc import Iterator
from statistics import median_low

from benchmarks.processes import NO2FILL, Cost, print_table
from benchmarks.sites import FIRST, YEAR_DAYS, Site, open_site
from benchmarks.targets import REGIONS
from pipeline.core import days
from pipeline.core.grid import MOROCCO, Grid

MANY_ROWS = 1_000_000


def compare(site: Site, count: int) -> Iterator[tuple[str, Cost, Cost | None]]:
    url, last = site.database_url, FIRST + (count - 1) * days.ONE_DAY
    site.run(NO2FILL, "ingest", inputs := site.granules("all", range(count)))
    end = min(last, FIRST + (YEAR_DAYS - 1) * days.ONE_DAY)
    series = f"select * from no2.at_point(-7.55, 33.55, '{FIRST}', '{end}')"
    peer = site.best("psql", url, "-c", series)
    yield "`sql` of `at_point`; `psql`", site.best(NO2FILL, "sql", series), peer
    many = f"select n, n / 7.0 from generate_series(1, {MANY_ROWS}) n"
    peer = site.best("psql", url, "-c", f"copy ({many}) to stdout csv")
    yield f"`sql` of {MANY_ROWS:,} rows", site.best(NO2FILL, "sql", many), peer
    yield "`inputs list`", site.best(NO2FILL, "inputs", "list"), None
    yield "`status`", site.best(NO2FILL, "status", exits=1), None
    yield "`--help`", site.best(NO2FILL, "--help"), None
    yield (
        "`export` to netCDF",
        site.best(NO2FILL, "export", FIRST, last, site.folder / "a.nc"),
        None,
    )
    yield "`export` of a day", site.best(NO2FILL, "export", last, site.folder / "a.tif"), None
    yield "`plot` of a day", site.best(NO2FILL, "plot", last, site.folder / "day.png"), None
    yield "`zones load`", site.run(NO2FILL, "zones", "load", REGIONS), None
    yield "`layers add`", site.run(NO2FILL, "layers", "add", f"{FIRST}..{last}"), None
    yield "`verify`", site.run(NO2FILL, "verify"), None
    yield "`rebuild`", site.run(NO2FILL, "rebuild"), None
    middle = median_low(path.name for path in inputs.iterdir())
    yield "`inputs remove` of a granule", site.run(NO2FILL, "inputs", "remove", middle), None


def main(count: int, grid: Grid = MOROCCO) -> None:
    with open_site(grid) as site:
        print_table(compare(site, count))
