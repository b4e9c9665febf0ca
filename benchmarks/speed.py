"""Times each command beside its peer on simulated Morocco, with the servers already up.

usage: python -m benchmarks.speed [DAYS ...]     (HARP's `harpmerge` must be on the PATH)
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import xarray as xr

from pipeline import days
from pipeline.grid import MOROCCO
from pipeline.home import Home
from pipeline.servers import binaries, postgres, prefect_server
from pipeline.servers.shutdown import stop_all
from pipeline.simulator.granule import file_name, simulate
from pipeline.simulator.orbit import overpasses

FIRST = date(2023, 1, 1)
NO2FILL = Path(sys.executable).with_name("no2fill")
BY_HAND = (sys.executable, Path(__file__).with_name("by_hand.py"))
POINT = "st_point(-7.55, 33.55, 4326)"


def compare(count: int, folder: Path) -> Iterator[tuple[str, float, float | None]]:
    last, granules = FIRST + (count - 1) * days.ONE_DAY, folder / "granules"
    granules.mkdir()
    for each in overpasses(MOROCCO, days.midnight(FIRST), days.midnight(last + days.ONE_DAY)):
        (granules / file_name(each)).write_bytes(simulate(each))
    home = Home.open(folder / "home")
    url = postgres.start(home).render_as_string(hide_password=False)
    prefect_server.start(home)
    prefect_server.wait(home)
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("NO2FILL_", "PREFECT_"))}
    variables["NO2FILL_HOME"] = str(home.path)
    variables["PATH"] = f"{binaries.installed() / 'bin'}:{os.environ['PATH']}"

    def seconds(*command: object) -> float:
        start = time.perf_counter()
        subprocess.run([*map(str, command)], env=variables, check=True, capture_output=True)
        return time.perf_counter() - start

    def best(*command: object) -> float:
        return min(seconds(*command) for _ in range(3))

    yield "ingest", seconds(NO2FILL, "ingest", granules), seconds(*BY_HAND, "ingest", granules, url)
    ours = f"select * from no2.at_point(-7.55, 33.55, '{FIRST}', '{last}')"
    theirs = f"select st_value(rast, {POINT}) from by_hand where st_intersects(rast, {POINT})"
    peer = best("psql", url, "-c", theirs)
    yield "at_point through psql", best("psql", url, "-c", ours), peer
    yield "at_point through sql", best(NO2FILL, "sql", ours), peer
    exported, holed, filled = (folder / f"{name}.nc" for name in ("exported", "holed", "filled"))
    yield "export", best(NO2FILL, "export", FIRST, last, exported), None
    yield "plot", best(NO2FILL, "plot", last, folder / "day.png"), None
    with xr.open_dataset(exported) as maps:
        maps.no2.where(maps.observed).to_netcdf(holed)
    yield "fill", best(NO2FILL, "fill", holed, filled), best(*BY_HAND, "fill", holed, filled)


def main() -> None:
    print("| Path | Days | no2fill, s | Peer, s | Peer / no2fill |\n|---|---|---|---|---|")
    for count in map(int, sys.argv[1:] or (1, 365)):
        with TemporaryDirectory() as folder:
            try:
                for name, ours, peer in compare(count, Path(folder)):
                    beside = f"{peer:.3g} | {peer / ours:.2g}" if peer else "none | "
                    print(f"| {name} | {count} | {ours:.3g} | {beside} |", flush=True)
            finally:
                if home := Home.if_present(Path(folder, "home")):
                    stop_all(home)


if __name__ == "__main__":
    main()
