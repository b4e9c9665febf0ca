"""What one day costs in the stages that have a peer of their own."""

import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from uuid import uuid4

from benchmarks import by_hand
from benchmarks.processes import NO2FILL, Cost, in_turns, print_table, timed
from benchmarks.sites import Site, open_site
from pipeline.core import days
from pipeline.home.inputs import Provenance
from pipeline.home.journal import ModelAndPrior
from pipeline.publish.maps import (
    FilledDay,
    StoredMaps,
    mapped_days,
    publish,
    read_day,
    settled_shares,
)
from pipeline.read.instruments import GOME2
from pipeline.regrid.merge import measured_days
from pipeline.stores import catalogue
from pipeline.stores.map_store import by_chunk
from pipeline.sync import open_stores

DAYS = 32
IN_ONE_PROCESS = """
import harp, sys, time
from itertools import groupby
start = time.perf_counter()
for _, paths in groupby(sys.argv[3:], lambda path: path.split("_L2_")[1][:8]):
    harp.import_product(list(paths), sys.argv[1], post_operations=sys.argv[2])
print(time.perf_counter() - start)
"""


def per_day(work: Callable[[], object]) -> Callable[[], Cost]:
    return partial(timed, work, DAYS)


def compare(site: Site) -> Iterator[tuple[str, Cost, Cost]]:
    folder = site.granules("granules", range(DAYS))
    site.run(NO2FILL, "ingest", folder)
    chain = by_hand.Chain(site.folder, site.database_url, site.home.grid.rows, site.variables)
    with open_stores(site.home.path) as stores, stores.engine.connect() as connection:
        home = stores.home
        period = mapped_days(connection, days.ORIGIN, days.now().date())
        inputs = [catalogue.inputs_of(connection, x) for x in by_chunk(period)]
        alone, merging, inside = in_turns(
            per_day(lambda: [measured_days(home, each, GOME2) for each in inputs]),
            per_day(lambda: [chain.merge(paths) for _, paths in by_hand.by_day(folder)]),
            partial(_harp_in_one_process, site, folder, chain),
            rounds=3,
        )
        yield "Regridding on one core; `harpmerge` for each day", alone, merging
        yield "Regridding on one core; HARP in one process", alone, inside

        source, read = StoredMaps(stores.zarr), [read_day(connection, home.grid, x) for x in period]

        shares = settled_shares(connection)

        def publish_again() -> None:
            """Another model's name makes each day a revision, so its old cells are deleted too."""
            method = ModelAndPrior(uuid4().hex, None)
            for some in by_chunk(period):
                with stores.transaction() as writing:
                    filled = [FilledDay(day, Provenance(), method, shares[day], "") for day in some]
                    publish(writing, home, filled, source)

        chain.create_table()
        tiffs = [chain.write(x.day, *vars(x.maps).values()) for x in read]
        loading = per_day(lambda: [chain.load(each) for each in tiffs])
        costs = in_turns(per_day(publish_again), loading, rounds=2)
        yield "Publishing five bands; `raster2pgsql` into `psql`", *costs


def _harp_in_one_process(site: Site, folder: Path, chain: by_hand.Chain) -> Cost:
    script = ("python", "-c", IN_ONE_PROCESS, by_hand.SCREEN, chain.binning)
    command = [*script, *sorted(folder.iterdir())]
    return Cost(float(subprocess.check_output(command, env=site.variables)) / DAYS)


def main() -> None:
    with open_site() as site:
        print_table(compare(site))
