"""Scores the shipped model beside the baselines, on real cases and on simulated Morocco.

usage: python -m benchmarks.accuracy FOLDER_OF_CASES MOROCCO_PRIOR.tif
"""

import shutil
import sys
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr

from benchmarks.cases import CASES, open_case
from models import weights
from models.interface import Floats
from pipeline import cf, days
from pipeline.evaluation import contest, entrants, report, trials
from pipeline.grid import MOROCCO
from pipeline.regrid.swath import regrid_footprints
from pipeline.settings import Screening
from pipeline.simulator.atmosphere import no2_molecules_cm2
from pipeline.simulator.granule import simulate
from pipeline.simulator.orbit import overpasses
from pipeline.sources.footprints import Footprints
from pipeline.sources.gome2 import read_granule
from pipeline.sources.labels import SIMULATED_GOME2


def table(case: Path) -> str:
    with open_case(case) as (daily, truth):
        field = entrants.trained([weights.find("paper")], daily) + entrants.baselines(daily)
        results = contest.run(field, trials.plan(daily, field, truth=truth), lambda *_: None)
    return report.table(results, daily)


def write_simulated_morocco(case: Path, prior: Path) -> None:
    """Sixty days; the truth is the simulator's own field in every gap."""
    period = days.between(date(2024, 3, 1), date(2024, 4, 29))
    lon, lat = np.meshgrid(MOROCCO.lons, MOROCCO.lats)
    seen = np.stack([_simulated_day(day, case / "granule") for day in period])
    truth = np.where(np.isnan(seen), [no2_molecules_cm2(day, lon, lat) for day in period], np.nan)
    axes = {"time": np.array(period, "datetime64[ns]"), "lat": MOROCCO.lats, "lon": MOROCCO.lons}
    for name, values in (("input", seen), ("truth", truth)):
        attributes = {"units": cf.UNITS, "instrument": SIMULATED_GOME2}
        xr.DataArray(values, axes, name="no2", attrs=attributes).to_netcdf(case / f"{name}.nc")
    shutil.copyfile(prior, case / "prior.tif")


def _simulated_day(day: date, scratch: Path) -> Floats:
    parts = []
    for overpass in overpasses(MOROCCO, days.midnight(day), days.midnight(day + days.ONE_DAY)):
        scratch.write_bytes(simulate(overpass))
        parts.append(read_granule(scratch, Screening()).footprints)
    return regrid_footprints(Footprints.join(parts), MOROCCO).no2


def main(cases: Path, morocco_prior: Path) -> None:
    with TemporaryDirectory() as folder:
        (simulated := Path(folder, "simulated Morocco")).mkdir()
        write_simulated_morocco(simulated, morocco_prior)
        for case in (*(cases / name for name in CASES), simulated):
            print(f"## {case.name}\n\n{table(case)}\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
