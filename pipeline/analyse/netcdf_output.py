"""The CF netCDF file that `export` and `fill` both write."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import netCDF4
import numpy as np

from models.interface import Maps
from pipeline.core import days
from pipeline.core.files import replacing
from pipeline.core.grid import Doubles
from pipeline.stores import cf


@contextmanager
def create_netcdf(
    path: Path, times: Sequence[datetime], lats: Doubles, lons: Doubles, attributes: cf.Attributes
) -> Iterator[netCDF4.Dataset]:
    """`path` appears only if the block succeeds."""
    with replacing(path) as partial, netCDF4.Dataset(partial, "w") as file:
        file.setncatts(cf.CONVENTIONS | {key: text for key, text in attributes.items() if text})
        file.history = f"Written by no2fill {version('no2fill')}"
        seconds = np.array([(time - days.midnight(days.ORIGIN)).total_seconds() for time in times])
        time_attributes = cf.TIME | {"units": f"seconds since {days.ORIGIN}"}
        for name, values in (("time", seconds), ("lat", lats), ("lon", lons)):
            file.createDimension(name, len(values))
            axis = file.createVariable(name, "f8", (name,))
            axis.setncatts(cf.AXES.get(name, time_attributes))
            axis[:] = values
        file.createVariable("crs", "i4").setncatts(cf.grid_mapping())
        for name in cf.MAP_VARIABLES:
            kind = "i1" if name == "observed" else "f4"
            file.createVariable(
                name,
                kind,
                ("time", "lat", "lon"),
                compression="zlib",
                complevel=1,
                chunksizes=(1, len(lats), len(lons)),
                # With no room in the cache, a day is compressed as it is written.
                chunk_cache=1,
                fill_value=np.nan if kind == "f4" else None,
            ).setncatts(cf.VARIABLES[name])
        yield file


def write_maps(file: netCDF4.Dataset, steps: int | slice, maps: Maps) -> None:
    for name, values in zip(cf.MAP_VARIABLES, vars(maps).values(), strict=True):
        file[name][steps] = values
