"""A full-size simulated TROPOMI orbit beside HARP, and what a TROPOMI home costs."""

import subprocess
import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from benchmarks.processes import NO2FILL, Cost, in_turns, print_table
from benchmarks.sites import Site, open_site
from benchmarks.targets import TABLES_SIZE
from pipeline.core.grid import MOROCCO, Grid
from pipeline.operate.cost import describe_cost
from pipeline.read.instruments import TROPOMI
from pipeline.simulator.tropomi import SCANLINES, orbits, write_granule
from pipeline.stores.database import open_database

START = datetime(2026, 6, 1, tzinfo=UTC)
DAYS = 32
COLUMN = "tropospheric_NO2_column_number_density"
GRIDS = {
    "Morocco at 0.05": Grid.covering(MOROCCO.bounds, 0.05),
    "The world at 0.25": Grid.covering((-180, -90, 180, 90), 0.25),
}

# Each script prints its time without its imports, and its peak memory.
TIMED = """
import re, sys, time
{}
start = time.perf_counter()
{}
seconds = time.perf_counter() - start
print(seconds, int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]) * 1024e-9)
"""
HARP = TIMED.format("import harp", "harp.import_product(*sys.argv[1:])")
OURS = TIMED.format(
    """
from pathlib import Path
from pipeline.core.grid import Grid
from pipeline.core.settings import Screening
from pipeline.read.tropomi import read_granule
from pipeline.regrid.swath import regrid_granules
grid = Grid.model_validate_json(sys.argv[2])
""",
    """
granule = read_granule(Path(sys.argv[1]), Screening(), grid)
footprints = {granule.as_input("", ""): granule.footprints}
regrid_granules(granule.footprints.day[0].item(), footprints, grid)
""",
)


def harp_steps(grid: Grid) -> str:
    """Pixels far from the grid are filtered out first, which is HARP's quickest way."""
    return (
        f"latitude>{grid.south - 0.2};latitude<{grid.north + 0.2};"
        f"longitude>{grid.west - 0.2};longitude<{grid.east + 0.2};{COLUMN}_validity>75;"
        f"keep(latitude_bounds,longitude_bounds,{COLUMN},{COLUMN}_uncertainty);"
        f"bin_spatial({grid.rows + 1},{grid.south},{grid.lat_step},"
        f"{grid.columns + 1},{grid.west},{grid.lon_step})"
    )


def _script(site: Site, *command: object) -> Cost:
    variables = site.variables | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    printed = subprocess.check_output([*map(str, command)], env=variables)
    return Cost(*map(float, printed.split()))


def compare(site: Site) -> Iterator[tuple[str, Cost, Cost]]:
    over = [x for x in orbits(START, START + timedelta(1)) if x.over(MOROCCO)]
    for chunk in (SCANLINES, 512, 1):
        path = write_granule(site.folder / "orbit.nc", over[0], chunk, is_full_size=True)
        for name, grid in GRIDS.items():
            ours = partial(_script, site, sys.executable, "-c", OURS, path, grid.model_dump_json())
            peer = partial(_script, site, "python", "-c", HARP, path, harp_steps(grid))
            costs = in_turns(ours, peer, rounds=3)
            memory = " and ".join(f"{each.gigabytes:.2f}" for each in costs)
            yield f"{name}, chunks of {chunk}; {memory} GB", *(Cost(x.seconds) for x in costs)


def home_costs() -> None:
    """Each home takes its days in both streams, as one that is polled does."""
    with open_site() as first:
        for orbit in orbits(START, START + timedelta(DAYS)):
            for part in [x, *x.in_near_real_time()] if (x := orbit.over(MOROCCO)) else []:
                write_granule(first.folder / "granules" / part.name, part)
        for step in (0.1, 0.05, 0.025):
            with open_site(Grid.covering(MOROCCO.bounds, step)) as site:
                cost = site.run(NO2FILL, "ingest", first.folder / "granules")
                with open_database(site.home) as engine, engine.connect() as connection:
                    sizes = {"PostGIS": float(connection.scalar(TABLES_SIZE))}
                sizes |= {x: _size(site.home.path / x) for x in ("no2.zarr", "inputs")}
                year = ", ".join(
                    f"{x} {size * 365 / DAYS / 1e9:.2f} GB" for x, size in sizes.items()
                )
                print(f"{step} degrees: `ingest` took {cost}. A year: {year}.")
                print(f"`init` says: {describe_cost(site.home.grid, TROPOMI)}", flush=True)


def _size(folder: Path) -> int:
    return sum(each.stat().st_size for each in folder.rglob("*") if each.is_file())


def main() -> None:
    with open_site() as site:
        print_table(compare(site))
