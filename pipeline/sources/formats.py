"""Tells a file's format from its content, and turns its readers' failures into refusals."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum
from pathlib import Path

import h5py
import numpy as np
from pyproj.exceptions import ProjError
from rasterio.errors import RasterioError

from pipeline.errors import BadInputError, NamedInputError
from pipeline.grid import Grid
from pipeline.settings import Quantity
from pipeline.sources.geotiff import geotiff_axes, open_geotiff
from pipeline.sources.gridded import Gridded
from pipeline.sources.hdf5 import open_hdf5
from pipeline.sources.netcdf import netcdf_axes, open_netcdf
from pipeline.sources.options import Options

# What HDF5, netCDF and GDAL raise on damaged or foreign content.
_READ_FAILURES = (
    ArithmeticError,
    AttributeError,
    LookupError,
    MemoryError,
    OSError,
    ProjError,
    RasterioError,
    RuntimeError,
    TypeError,
    ValueError,
)


class Format(Enum):
    GRANULE = "granule"
    NETCDF = "netCDF"
    GEOTIFF = "GeoTIFF"
    ZARR = "Zarr"


@contextmanager
def refusing_damage() -> Iterator[None]:
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            yield
    except UnicodeEncodeError:
        raise BadInputError("its path is not UTF-8; rename it") from None
    except _READ_FAILURES as error:
        raise BadInputError(f"it is damaged or cannot be read ({error})") from error


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except BadInputError as error:
        raise NamedInputError(f"{path}: {error}") from error


@refusing_damage()
def detect(path: Path) -> Format:
    with path.open("rb") as file:
        start = file.read(4)
    if start in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
        return Format.GEOTIFF
    if start.startswith(b"CDF"):
        return Format.NETCDF
    if h5py.is_hdf5(path):
        with open_hdf5(path) as file:
            return Format.GRANULE if "META_DATA" in file else Format.NETCDF
    if start.startswith(b"PK"):
        raise BadInputError("it is a zip archive that is not opened here; unpack it first")
    if start == b"BUFR":
        raise BadInputError("it is BUFR; only the HDF5 form of a granule is read")
    raise BadInputError("it is not HDF5, netCDF or GeoTIFF" if start else "it is empty")


@contextmanager
def open_gridded(path: Path, options: Options, quantity: Quantity | None) -> Iterator[Gridded]:
    """Open a gridded file; where it holds both columns, `quantity` picks one."""
    opener = open_geotiff if _gridded_format(path) is Format.GEOTIFF else open_netcdf
    with ExitStack() as stack:
        with refusing_damage():
            gridded = stack.enter_context(opener(path, options, quantity))
        yield gridded


def grid_like(path: Path) -> Grid:
    with naming(path), refusing_damage():
        read_axes = geotiff_axes if _gridded_format(path) is Format.GEOTIFF else netcdf_axes
        return read_axes(path).as_grid()


def _gridded_format(path: Path) -> Format:
    if path.is_dir():
        if not any((path / name).exists() for name in ("zarr.json", ".zgroup")):
            raise BadInputError("it is a folder, but not a Zarr store")
        return Format.ZARR
    found = detect(path)
    if found is Format.GRANULE:
        raise BadInputError("it is a granule, not a gridded file")
    return found
