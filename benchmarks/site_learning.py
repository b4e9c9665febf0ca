"""Learning on site, on simulated Morocco: its gain against the true field, and a refusal.

usage: python -m benchmarks.site_learning MOROCCO_PRIOR.tif
"""

import os
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import xarray as xr

from benchmarks.processes import NO2FILL
from benchmarks.simulated import FIRST_DAY, write_simulated_morocco
from models import registry
from pipeline.core import days
from pipeline.core.settings import forget_inherited_variables
from pipeline.home import kept_models
from pipeline.home.folder import Home
from pipeline.learn.on_site import LearningData, decide, score_candidate

# Three weeks running, from when the home is a year old.
ARCHIVE_DAYS, LATER_DAYS = (365, 372, 379), 90


def no2fill(*arguments: object) -> None:
    subprocess.run([NO2FILL, *map(str, arguments)], check=True)


def try_a_bad_candidate(home: Home, path: Path) -> None:
    """The current model, made too high by a third of the local spread."""
    data = LearningData.of(home)
    network = registry.load_network(kept_models.path_of(home, data.current))
    network.head.bias.data[0] += 1 / 3
    path.write_bytes(registry.serialise(registry.kinds()["history"], network, {}))
    name = kept_models.keep(home, path)
    print(name, decide(data, name, score_candidate(data, name, lambda *_: None)).outcome)


def main(prior: Path, case: Path) -> None:
    os.environ["NO2FILL_HOME"] = str(case / "home")
    write_simulated_morocco(case, prior, ARCHIVE_DAYS[-1] + LATER_DAYS)
    try:
        no2fill("prior", "import", prior)
        for start, stop in pairwise((0, *ARCHIVE_DAYS)):
            with xr.open_dataset(case / "input.nc") as measured:
                measured.isel(time=slice(start, stop)).to_netcdf(case / "new.nc")
            no2fill("ingest", case / "new.nc")
            started = time.monotonic()
            no2fill("models", "learn")
            print(f"That took {time.monotonic() - started:.0f} s.", flush=True)
    finally:
        no2fill("stop")
    home = Home.open(case / "home")
    try_a_bad_candidate(home, case / "bad.safetensors")
    no2fill("models", "list")
    no2fill(
        *("evaluate", case / "input.nc", "--truth", case / "truth.nc", "--prior", prior),
        *("--model", "history", "--model", kept_models.path_of(home, kept_models.current(home))),
        *("--out", case),
        *("--first", FIRST_DAY + ARCHIVE_DAYS[-1] * days.ONE_DAY),
    )


if __name__ == "__main__":
    forget_inherited_variables()
    with TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
