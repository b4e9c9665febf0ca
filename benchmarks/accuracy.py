"""Scores the shipped model beside GDAL's fillnodata, on real cases and on simulated Morocco.

usage: python -m benchmarks.accuracy FOLDER_OF_CASES MOROCCO_PRIOR.tif

A case is a folder of input.nc, prior.tif and truth.nc.
"""

import shutil
import sys
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr

from benchmarks.by_hand import gdal_fill
from models import weights
from models.interface import Floats, Maps
from models.metrics import score
from pipeline import cf, days
from pipeline.grid import MOROCCO
from pipeline.outputs.filled_file import fill_file
from pipeline.regrid.swath import regrid_footprints
from pipeline.settings import Screening
from pipeline.simulator.atmosphere import no2_molecules_cm2
from pipeline.simulator.granule import simulate
from pipeline.simulator.orbit import overpasses
from pipeline.sources.footprints import Footprints
from pipeline.sources.gome2 import read_granule
from pipeline.sources.options import Options

CASES = ("tropomi", "gome2-sampled")
POLLUTED_MOLECULES_CM2 = 2e15
FIGURES = ("mae", "mse", "bias", "within_90", "polluted mae", "polluted within_90")


def compare(case: Path) -> dict[str, dict[str, float]]:
    truth = xr.load_dataarray(case / "truth.nc").astype("f4")
    given = xr.load_dataset(case / "input.nc").no2.sel(time=truth.time).values.astype("f4")
    observed = np.isfinite(given)
    maps = {"GDAL fillnodata": Maps(np.stack([*map(gdal_fill, given)]), given * np.nan, observed)}
    for name, prior in (("no2fill", case / "prior.tif"), ("no2fill, no prior", None)):
        with TemporaryDirectory() as folder:
            paths = (case / "input.nc", Path(folder, "filled.nc"))
            fill_file(paths, weights.find("paper"), prior, Options(), lambda *_: None)
            filled = xr.load_dataset(paths[1]).sel(time=truth.time)
        maps[name] = Maps(filled.no2.values, filled.no2_sigma.values, observed)
    polluted = truth.where(truth > POLLUTED_MOLECULES_CM2).values
    return {
        name: score(each, truth.values)
        | {f"polluted {k}": x for k, x in score(each, polluted).items()}
        for name, each in maps.items()
    }


def write_simulated_morocco(case: Path, prior: Path) -> None:
    """Sixty days; the truth is the simulator's own field in every gap."""
    period = days.between(date(2024, 3, 1), date(2024, 4, 29))
    lon, lat = np.meshgrid(MOROCCO.lons, MOROCCO.lats)
    seen = np.stack([_simulated_day(day, case / "granule") for day in period])
    truth = np.where(np.isnan(seen), [no2_molecules_cm2(day, lon, lat) for day in period], np.nan)
    axes = {"time": np.array(period, "datetime64[ns]"), "lat": MOROCCO.lats, "lon": MOROCCO.lons}
    for name, values in (("input", seen), ("truth", truth)):
        xr.DataArray(values, axes, name="no2", attrs={"units": cf.UNITS}).to_netcdf(
            case / f"{name}.nc"
        )
    shutil.copyfile(prior, case / "prior.tif")


def _simulated_day(day: date, scratch: Path) -> Floats:
    parts = []
    for overpass in overpasses(MOROCCO, days.midnight(day), days.midnight(day + days.ONE_DAY)):
        scratch.write_bytes(simulate(overpass))
        parts.append(read_granule(scratch, Screening()).footprints)
    return regrid_footprints(Footprints.join(parts), MOROCCO).no2


def main(cases: Path, morocco_prior: Path) -> None:
    print(f"| case | method | {' | '.join(FIGURES)} |\n|{'---|' * (2 + len(FIGURES))}")
    with TemporaryDirectory() as folder:
        (simulated := Path(folder, "simulated Morocco")).mkdir()
        write_simulated_morocco(simulated, morocco_prior)
        for case in (*(cases / name for name in CASES), simulated):
            for method, scores in compare(case).items():
                cells = (f"{scores[x]:.3f}" if x in scores else "" for x in FIGURES)
                print(f"| {case.name} | {method} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
