"""Opens a gridded file, whichever its format."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5py

from pipeline.core.errors import BadInputError
from pipeline.core.grid import Grid
from pipeline.core.settings import Quantity
from pipeline.home.inputs import Options
from pipeline.read import instruments
from pipeline.read.formats import Format, detect, errors_naming, refusing_damage
from pipeline.read.geotiff import geotiff_axes, open_geotiff, refuse_damaged_blocks
from pipeline.read.gridded import Gridded
from pipeline.read.netcdf import netcdf_axes, open_netcdf
from pipeline.read.probing import probe


@contextmanager
def open_gridded(
    path: Path, options: Options, quantity: Quantity | None, is_new: bool = False
) -> Iterator[Gridded]:
    """If the file holds both the tropospheric and the total column, `quantity` picks one.

    A new file is first searched for damage that reading would not show.
    """
    is_geotiff = _gridded_format(path) is Format.GEOTIFF
    opener = open_geotiff if is_geotiff else open_netcdf
    with ExitStack() as stack:
        with refusing_damage():
            if is_new and is_geotiff:
                refuse_damaged_blocks(path)
            gridded = stack.enter_context(opener(path, options, quantity))
        yield gridded.with_options(options)


@contextmanager
def open_unchecked(path: Path, options: Options) -> Iterator[Gridded]:
    """Opens a file that no home has accepted, after probing it in a worker process."""
    _probe(path)
    with open_gridded(path, options, None, is_new=True) as gridded:
        yield gridded


def _probe(path: Path) -> None:
    if path.is_file() and h5py.is_hdf5(path):
        probe(path)


def grid_like(path: Path) -> Grid:
    with errors_naming(path), refusing_damage():
        _probe(path)
        read_axes = geotiff_axes if _gridded_format(path) is Format.GEOTIFF else netcdf_axes
        return read_axes(path).as_grid()


def _gridded_format(path: Path) -> Format:
    if path.is_dir():
        if not any((path / name).exists() for name in ("zarr.json", ".zgroup")):
            raise BadInputError("it is a folder, but not a Zarr store")
        return Format.ZARR
    found = detect(path)
    if instruments.of_granule(path):
        raise BadInputError("it is a granule, not a gridded file")
    return found
