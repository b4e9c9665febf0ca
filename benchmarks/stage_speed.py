"""What one day costs in the stages that have a peer of their own."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import by_hand
from benchmarks.processes import NO2FILL, Cost, print_table
from benchmarks.sites import Site, open_site
from pipeline import days
from pipeline.database import catalogue, published, publishing
from pipeline.database.publishing import FilledDay
from pipeline.regrid.merge import measure, measure_shared
from pipeline.stores import open_stores

DAYS = 64
IN_ONE_PROCESS = """
import harp, sys
from itertools import groupby
for _, paths in groupby(sys.argv[3:], lambda path: path.split("_L2_")[1][:8]):
    harp.import_product(list(paths), sys.argv[1], post_operations=sys.argv[2])
"""


def per_day(work: Callable[[], object]) -> Cost:
    """The best of three."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return Cost(min(seconds) / DAYS)


def compare(site: Site) -> Iterator[tuple[str, Cost, Cost]]:
    folder = site.granules("granules", range(DAYS))
    site.run(NO2FILL, "ingest", folder)
    chain = by_hand.Chain(site.folder, site.database_url, site.home.grid.rows, site.variables)
    with open_stores(site.home.path) as stores, stores.engine.connect() as connection:
        home = stores.home
        period = published.mapped_days(connection, days.ORIGIN, days.now().date())
        inputs = [catalogue.inputs_by_day(connection, x) for x in days.batches(period, 32)]
        shared = per_day(lambda: [measure_shared(home, each) for each in inputs])
        merging = per_day(lambda: [chain.merge(paths) for _, paths in by_hand.by_day(folder)])
        yield "Regridding; `harpmerge` for each day", shared, merging
        inside = _harp_in_one_process(site, folder, chain)
        yield "Regridding; HARP in one process", shared, inside
        alone = per_day(lambda: [measure(home, each) for each in inputs])
        yield "The same, with no2fill on one core", alone, inside

        read = [published.read_day(connection, home.grid, day) for day in period]
        later = iter(days.between(period[-1] + days.ONE_DAY, days.now().date()))

        def publish() -> None:
            filled = [FilledDay(next(later), x.maps, [], x.method, 0, "") for x in read]
            publishing.publish_all(stores.engine, home, filled)

        chain.create_table()
        tiffs = [chain.write(x.day, *vars(x.maps).values()) for x in read]
        loading = per_day(lambda: [chain.load(each) for each in tiffs])
        yield "Publishing; `raster2pgsql` into `psql`", per_day(publish), loading


def _harp_in_one_process(site: Site, folder: Path, chain: by_hand.Chain) -> Cost:
    script = ("python", "-c", IN_ONE_PROCESS, by_hand.SCREEN, chain.binning)
    seconds = site.best(*script, *sorted(folder.iterdir())).seconds - site.best(*script).seconds
    return Cost(seconds / DAYS)


def main() -> None:
    with open_site() as site:
        print_table(compare(site))
