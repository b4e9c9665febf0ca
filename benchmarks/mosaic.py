"""Real TROPOMI series laid side by side, to fill a grid of any size. The places are made up."""

from collections.abc import Iterator, Sequence
from datetime import date
from functools import cache
from itertools import cycle
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr

from models.interface import Floats
from pipeline.core import days
from pipeline.core.grid import Grid
from pipeline.stores import cf

TRAIN = Path(__file__).parents[2] / "shared/accuracy/train"
_REGIONS = ("italy", "north-sea", "aegean")
_PATCH = (128, 192)


def mosaic_days(grid: Grid, period: Sequence[date]) -> Iterator[Floats]:
    """Each patch is one of three regions, on another day of its year."""
    down, across = (-(-size // side) for size, side in zip(grid.shape, _PATCH, strict=True))
    for day in period:
        patches = (
            _year(region)[(day.toordinal() + 37 * number) % len(_year(region))]
            for number, region in enumerate(cycle(_REGIONS))
        )
        whole = np.block([[next(patches) for _ in range(across)] for _ in range(down)])
        yield whole[: grid.rows, : grid.columns]


@cache
def _year(region: str) -> Floats:
    return xr.load_dataset(TRAIN / region / "no2.nc").no2.values.astype(np.float32)


def write_mosaic(path: Path, grid: Grid, period: Sequence[date]) -> Path:
    with netCDF4.Dataset(path, "w") as file:
        file.instrument = "simulated TROPOMI"
        numbers = [(day - days.ORIGIN).days for day in period]
        for name, values in (("time", numbers), ("lat", grid.lats), ("lon", grid.lons)):
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name).setncatts(cf.AXES.get(name, cf.TIME))
            file[name][:] = values
        options = {"complevel": 1, "chunksizes": (1, *grid.shape), "fill_value": np.nan}
        no2 = file.createVariable("no2", "f4", ("time", "lat", "lon"), "zlib", **options)
        no2.setncatts({"units": cf.UNITS, "long_name": "tropospheric NO2 column"})
        for step, cells in enumerate(mosaic_days(grid, period)):
            no2[step] = cells
    return path
