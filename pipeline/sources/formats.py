"""Tells a file's format from its content, and turns its readers' failures into refusals."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path

import h5py
import numpy as np

from pipeline.errors import BadInputError, NamedInputError, No2fillError
from pipeline.sources.hdf5 import open_hdf5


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
    except No2fillError:
        raise
    except MemoryError:
        raise BadInputError("it takes too much memory to read; crop it or split it") from None
    # HDF5, netCDF and GDAL raise errors of every kind on damaged or foreign content.
    except Exception as error:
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
