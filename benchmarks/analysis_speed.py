"""Times the analyst's commands beside xarray on the Zarr store, with ten simulated years stored.

usage: python -m benchmarks.analysis_speed ZONES_FILE
"""

import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.processes import NO2FILL, Cost, in_turns, print_table, run
from benchmarks.sql_speed import stored_years
from pipeline.analyse.zone_series import zone_names
from pipeline.core.settings import forget_inherited_variables
from pipeline.day import Stores

PEER = (sys.executable, Path(__file__).with_name("with_xarray.py"))
EARLIER = range(2020, 2025)
# Each row has no2fill's arguments, the peer's job, and the periods that the peer reads.
JOBS = [
    ("export 2025-10 OUT", "mean.tif", ["2025-10"]),
    ("export 2025 OUT", "mean.tif", ["2025"]),
    ("export 2025 OUT --against 2024", "anomaly.tif", ["2025", "2024"]),
    ("plot 2025-10 OUT", "mean.png", ["2025-10"]),
    ("plot 2025 OUT", "mean.png", ["2025"]),
    ("plot 2025 OUT --series --zone ZONE", "series.png", ["2025"]),
    ("plot 2025-10 OUT", "days.gif", ["2025-10"]),
    ("plot 2025 OUT", "days.gif", ["2025"]),
    ("compare 2025-10 2025-09", "periods", ["2025-10", "2025-09"]),
    ("compare 2025 --weekends", "weekends", ["2025"]),
    ("report 2025-10 OUT", "bulletin.html", ["2025-10", *(f"{x}-10" for x in EARLIER)]),
    ("report 2025 OUT", "bulletin.html", ["2025", *EARLIER]),
]


def rows(stores: Stores, zone_file: Path) -> Iterator[tuple[str, Cost, Cost]]:
    home = stores.home.path
    variables = os.environ | {"NO2FILL_HOME": str(home)}
    with stores.engine.connect() as connection:
        zone = zone_names(connection)[0]
    for words, job, periods in JOBS:
        ours = [NO2FILL, *({"OUT": home / job, "ZONE": zone}.get(x, x) for x in words.split())]
        theirs = [*PEER, job, home / "no2.zarr", zone_file, home / job, *periods]
        costs = in_turns(*(partial(run, each, variables) for each in (ours, theirs)), rounds=3)
        yield f"`{words.replace('OUT', job)}`", *costs


def main(zone_file: Path) -> None:
    with stored_years(zone_file, 10) as stores:
        print_table(rows(stores, zone_file))


if __name__ == "__main__":
    forget_inherited_variables()
    main(Path(sys.argv[1]))
