"""The CF netCDF file that `export` and `fill` both write."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Final

import deflate
import h5py
import netCDF4
import numpy as np
from numpy.typing import NDArray

from models.interface import Maps
from pipeline.core import days
from pipeline.core.files import replacing
from pipeline.core.grid import Doubles
from pipeline.core.workers import cores
from pipeline.stores import cf

_LEVEL: Final = 1


@contextmanager
def write_netcdf(
    path: Path, times: Sequence[datetime], axes: tuple[Doubles, Doubles], maps: Iterable[Maps]
) -> Iterator[netCDF4.Dataset]:
    """Writes a map for each time, and then yields the file for whatever else it is to say.

    `axes` are the latitudes and longitudes. `path` appears only if the block succeeds.
    """
    with replacing(path) as partial:
        with netCDF4.Dataset(partial, "w") as file:
            _define(file, times, *axes)
        # HDF5 would compress the chunks itself, but several times slower and on one core.
        with h5py.File(partial, "r+") as file, ThreadPoolExecutor(cores()) as threads:
            layers = [file[name].id for name in cf.MAP_VARIABLES]
            for step, chunks in enumerate(threads.map(_as_chunks, maps, buffersize=2)):
                for layer, chunk in zip(layers, chunks, strict=True):
                    layer.write_direct_chunk((step, 0, 0), chunk)
        with netCDF4.Dataset(partial, "a") as file:
            yield file


def describe(file: netCDF4.Dataset, attributes: cf.Attributes) -> None:
    file.setncatts({key: text for key, text in attributes.items() if text})


def _define(file: netCDF4.Dataset, times: Sequence[datetime], lats: Doubles, lons: Doubles) -> None:
    file.setncatts(cf.CONVENTIONS | {"history": f"Written by no2fill {version('no2fill')}"})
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
            complevel=_LEVEL,
            shuffle=True,
            chunksizes=(1, len(lats), len(lons)),
            fill_value=np.nan if kind == "f4" else None,
        ).setncatts(cf.VARIABLES[name])


def _as_chunks(maps: Maps) -> list[bytearray]:
    return [deflate.zlib_compress(_shuffled(layer), _LEVEL) for layer in vars(maps).values()]


def _shuffled(layer: NDArray[Any]) -> bytes:
    """The shuffle filter stores all the values' first bytes, then all their second bytes."""
    return layer.ravel().view(np.uint8).reshape(-1, layer.itemsize).T.tobytes()
