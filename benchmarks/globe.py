"""Ten days on a global grid of 0.1 degrees, after a history of a hundred.

The history is written straight into Zarr, since its own maps would take 25 GB of disk.
"""

from collections.abc import Sequence
from datetime import date

from sqlalchemy import text

from benchmarks.mosaic import mosaic_days, write_mosaic
from benchmarks.processes import NO2FILL
from benchmarks.sites import open_site
from models.interface import Measurements
from pipeline.core import days
from pipeline.core.grid import Grid
from pipeline.core.workers import share_among_workers
from pipeline.executor import Executor
from pipeline.fill.checksums import DayChecksum
from pipeline.stores.map_store import MapStore, by_chunk
from pipeline.sync import open_stores, synchronise

GLOBE = Grid.covering((-180, -90, 180, 90), 0.1)
HISTORY = days.between(date(2023, 1, 1), date(2023, 4, 10))
TIMED = days.between(date(2023, 4, 11), date(2023, 4, 20))

_LIST_DAY = text("""
    insert into no2.days (day, observed_share, provisional, satellites, model, instrument,
        simulated, history_days, basis, measured_history_days, processor_versions)
    values (:day, :share, false, '{}', 'none', 'simulated TROPOMI', true, 0, '', 0, '{}')
""")
_MARK_DONE = text("""
    insert into no2.summed_months table no2.unsummed_months;
    insert into no2.skill (day, model, cells, map_updated_at)
    select day, model, 0, updated_at from no2.days
""")


def write_history(store: MapStore, some: Sequence[date]) -> dict[date, float]:
    measured = dict(zip(some, map(Measurements.of, mosaic_days(GLOBE, some)), strict=True))
    store.write_measured(measured)
    return {day: DayChecksum.of(cells).measured_share for day, cells in measured.items()}


def main() -> None:
    with open_site(GLOBE) as site:
        with open_stores(site.home.path) as stores:
            synchronise(stores, Executor())
            store = stores.zarr.for_writing(HISTORY[0], HISTORY[-1])
            found = share_among_workers(
                lambda worker, some: worker.call(write_history, store, some), by_chunk(HISTORY)
            )
            with stores.transaction() as connection:
                shares = [{"day": x, "share": y} for each in found for x, y in each.items()]
                connection.execute(_LIST_DAY, shares)
                connection.execute(_MARK_DONE)
        inputs = write_mosaic(site.folder / "globe.nc", GLOBE, TIMED)
        cost = site.run(NO2FILL, "ingest", inputs)
        print(f"`ingest` took {cost}, and {cost.processor_seconds:.0f} s of processor time.")
        query = "select count(*), min(measured_history_days) from no2.days where model <> 'none'"
        print(
            site.output(NO2FILL, "sql", query),
            site.output(NO2FILL, "sql", "select count(*) as scored from no2.skill where cells > 0"),
        )
