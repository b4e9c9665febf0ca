"""Opens a gridded file, whichever its format."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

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


def grid_like(path: Path) -> Grid:
    probe([path])
    with errors_naming(path), refusing_damage():
        read_axes = geotiff_axes if _gridded_format(path) is Format.GEOTIFF else netcdf_axes
        return read_axes(path).as_grid()


def is_zarr(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("zarr.json", ".zgroup"))


def _gridded_format(path: Path) -> Format:
    if path.is_dir():
        if not is_zarr(path):
            raise BadInputError("it is a folder, but not a Zarr store")
        return Format.ZARR
    found = detect(path)
    if instruments.of_granule(path):
        raise BadInputError("it is a granule, not a gridded file")
    return found
