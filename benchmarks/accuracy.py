"""Scores the shipped model beside GDAL's fillnodata on folders of input.nc, prior.tif, truth.nc.

usage: python -m benchmarks.accuracy FOLDER_OF_CASES
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr

from benchmarks.by_hand import gdal_fill
from models import weights
from models.interface import Maps
from models.metrics import score
from pipeline.outputs.filled_file import fill_file
from pipeline.sources.options import Options

CASES = ("tropomi", "gome2-sampled")


def compare(case: Path) -> dict[str, dict[str, float]]:
    truth = xr.load_dataarray(case / "truth.nc").astype("f4")
    given = xr.load_dataset(case / "input.nc").no2.sel(time=truth.time).values.astype("f4")
    gdal = Maps(np.stack([gdal_fill(day) for day in given]), given * np.nan, np.isfinite(given))
    scores = {"GDAL fillnodata": score(gdal, truth.values)}
    del scores["GDAL fillnodata"]["within_90"]
    for name, prior in (("no2fill", case / "prior.tif"), ("no2fill, no prior", None)):
        with TemporaryDirectory() as folder:
            paths = (case / "input.nc", Path(folder, "filled.nc"))
            fill_file(paths, weights.find("paper"), prior, Options(), lambda *_: None)
            filled = xr.load_dataset(paths[1]).sel(time=truth.time)
        scores[name] = score(
            Maps(filled.no2.values, filled.no2_sigma.values, gdal.observed), truth.values
        )
    return scores


if __name__ == "__main__":
    print(json.dumps({case: compare(Path(sys.argv[1], case)) for case in CASES}, indent=2))
