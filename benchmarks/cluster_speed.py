"""Where a long job's processor time goes, with two Dask workers and the stores in MinIO."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import date

import numpy as np
import psutil

from benchmarks.mosaic import write_mosaic
from benchmarks.processes import NO2FILL
from benchmarks.sites import Site, open_site
from pipeline.core import days
from pipeline.core.grid import Grid
from pipeline.publish.maps import read_day
from pipeline.stores.database import open_database
from pipeline.stores.prefect_server import stop_all
from tests.support.cluster import BUCKET, dask_cluster, s3_server

GRID = Grid.covering((-20, 10, 21.6, 51.6), 0.05)
PERIOD = days.between(date(2019, 3, 1), date(2019, 4, 9))
KILLED_AFTER_SECONDS = 25


def processor_seconds(words: Iterable[str]) -> dict[str, float]:
    """Sums the time of this program's descendants, by the first of the words in their command."""
    totals = dict.fromkeys(words, 0.0)
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            command = " ".join(process.cmdline())
            if word := next((x for x in totals if x in command), None):
                totals[word] += sum(process.cpu_times()[:4])
    return totals


def on_cluster(site: Site, inputs: object, is_killing: bool) -> None:
    log, servers = site.folder / "dask.log", ("dask worker", "dask scheduler", "minio", "postgres")
    with (
        s3_server(site.home) as (owner, worker_login),
        dask_cluster(site.home, log, worker_login | {"OMP_NUM_THREADS": "1"}) as (address, workers),
    ):
        places = {"ZARR_URL": f"s3://{BUCKET}", "INPUTS_URL": f"s3://{BUCKET}/inputs"}
        own = {f"NO2FILL_{x}": y for x, y in (places | {"DASK_URL": address}).items()}
        remote = replace(site, variables=site.variables | owner | own)
        if is_killing:
            threading.Timer(KILLED_AFTER_SECONDS, workers["a"].kill).start()
        before = processor_seconds(servers)
        cost = remote.run(NO2FILL, "ingest", inputs)
        spent = {x: y - before[x] for x, y in processor_seconds(servers).items()}
        if is_killing:
            print(f"With a worker killed, which ended with {workers['a'].poll()}: {cost}")
            return
        spent["coordinator"] = cost.processor_seconds
        print(f"On the cluster: {cost}. Processor time:")
        print(*(f"  {name}: {seconds:.1f} s" for name, seconds in spent.items()), sep="\n")


def furthest_apart(one: Site, other: Site) -> float:
    with (
        open_database(one.home) as ours,
        open_database(other.home) as theirs,
        ours.connect() as first,
        theirs.connect() as second,
    ):
        pairs = ([read_day(x, GRID, day).maps for x in (first, second)] for day in PERIOD)
        return max(
            float(np.abs([x.best - y.best, x.best_sigma - y.best_sigma]).max()) for x, y in pairs
        )


def main() -> None:
    with open_site(GRID) as alone:
        inputs = write_mosaic(alone.folder / "mosaic.nc", GRID, PERIOD)
        print(
            f"{len(PERIOD)} days of {GRID.cells:,} cells on one machine:",
            alone.run(NO2FILL, "ingest", inputs),
        )
        for is_killing in (False, True):
            stop_all(alone.home)
            with open_site(GRID) as site:
                on_cluster(site, inputs, is_killing)
                print(f"Its maps differ by up to {furthest_apart(alone, site):.0e}.", flush=True)
