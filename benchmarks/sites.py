"""A new home with its servers up, simulated granules, and the peers' programs."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py

from benchmarks.mosaic import write_mosaic
from benchmarks.processes import Cost, run
from pipeline.core import days
from pipeline.core.grid import MOROCCO, Grid
from pipeline.core.workers import share_among_workers
from pipeline.home.folder import Home
from pipeline.simulator.gome2 import file_name, overpasses, simulate
from pipeline.stores import binaries, postgres, prefect_server
from pipeline.stores.prefect_server import stop_all

FIRST = date(2014, 1, 1)
YEAR_DAYS = 365
FINE = MOROCCO.model_copy(
    update={"columns": 608, "rows": 608, "lon_step": 19.2 / 608, "lat_step": 19.2 / 608}
)

_SIMULATED = Path(__file__).parents[1] / "build/simulated"


@dataclass(frozen=True)
class Site:
    folder: Path
    home: Home
    database_url: str
    variables: dict[str, str]

    def run(self, *command: object, exits: int = 0) -> Cost:
        return run(command, self.variables, exits)

    def output(self, *command: object) -> str:
        return subprocess.check_output([*map(str, command)], env=self.variables, text=True)

    def best(self, *command: object, exits: int = 0) -> Cost:
        """Of three runs, or of as many as start within ten seconds."""
        costs: list[Cost] = []
        while len(costs) < 3 and sum(x.seconds for x in costs) < 10:  # noqa: PLR2004
            costs.append(self.run(*command, exits=exits))
        return min(costs, key=lambda cost: cost.seconds)

    def granules(self, name: str, offsets: range) -> Path:
        """A folder of them. Each year after the first is the first again, with later times."""
        (target := self.folder / name).mkdir()
        (simulated := _SIMULATED).mkdir(parents=True, exist_ok=True)
        wanted = sorted({offset % YEAR_DAYS for offset in offsets})
        share_among_workers(lambda worker, x: worker.call(_simulate, simulated, x), wanted)
        for offset in offsets:
            shift = offset - offset % YEAR_DAYS
            old, new = (f"_L2_{FIRST + timedelta(offset - x):%Y%m%d}" for x in (shift, 0))
            for source in (simulated / str(offset - shift)).iterdir():
                copy = shutil.copyfile(source, target / source.name.replace(old, new))
                with h5py.File(copy, "r+") as file:
                    file["GEOLOCATION/Time"]["Day"] += shift
        return target


def _simulate(folder: Path, offset: int) -> None:
    if not (target := folder / str(offset)).exists():
        (partial := target.with_suffix(".partial")).mkdir(exist_ok=True)
        start = days.midnight(FIRST + timedelta(offset))
        for each in overpasses(MOROCCO, start, start + days.ONE_DAY):
            (partial / file_name(each)).write_bytes(simulate(each))
        partial.rename(target)


@contextmanager
def open_site(grid: Grid = MOROCCO, program: Sequence[object] = ()) -> Iterator[Site]:
    """`program` is the version of no2fill that is to make the home, if not this one."""
    harp = binaries.from_conda_forge("harp", ["harp"])
    with TemporaryDirectory() as folder:
        variables = os.environ | {
            "NO2FILL_HOME": f"{folder}/home",
            "CODA_DEFINITION": str(harp / "share/coda/definitions"),
        }
        variables["PATH"] = f"{harp}/bin:{binaries.installed()}/bin:{variables['PATH']}"
        if program:
            like = write_mosaic(Path(folder, "grid.nc"), grid, [FIRST])
            run([*program, "init", "--grid-like", like], variables)
        home = Home.open(Path(folder, "home"), None if program else grid)
        try:
            url = postgres.start(home).render_as_string(hide_password=False)
            prefect_server.start(home)
            prefect_server.wait(home)
            yield Site(Path(folder), home, url, variables)
        finally:
            stop_all(home)
