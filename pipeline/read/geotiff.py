"""Gridded NO2 in a GeoTIFF, dated by its name unless no2fill exported it."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import rasterio
from pyproj import CRS
from rasterio.enums import Compression, Interleaving
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader
from rasterio.windows import Window

from pipeline.core import days, units
from pipeline.core.errors import BadInputError
from pipeline.core.grid import Doubles
from pipeline.core.settings import Quantity
from pipeline.home.inputs import FIRST_RULES, Options
from pipeline.read import labels
from pipeline.read.axes import Axes, check_size
from pipeline.read.gaps import Packing
from pipeline.read.gridded import Band, Gridded


@contextmanager
def open_georeferenced(path: Path) -> Iterator[DatasetReader]:
    with _open(path) as raster:
        if raster.crs is None or raster.transform.is_identity:
            raise BadInputError("it is not georeferenced")
        yield raster


@contextmanager
def open_geotiff(path: Path, options: Options, quantity: Quantity | None) -> Iterator[Gridded]:
    with open_georeferenced(path) as raster:
        bands = {name or f"band{i}": i for i, name in enumerate(raster.descriptions, 1)}
        descriptions = {name: _tag(raster, i, "long_name") or "" for name, i in bands.items()}
        name = labels.choose_variable(descriptions, options.variable, quantity)
        band = bands[name]
        factor = units.settle(
            raster.units[band - 1] or _tag(raster, band, "units", "unit"), options.units
        )
        is_export = "observed" in bands and options.rules != FIRST_RULES
        if not (day := _tag(raster, band, "day") if is_export else None):
            labels.refuse_long_mean(path.name, descriptions[name])
        sigma = next((bands[x] for x in ("sigma", *labels.sigma_names(name)) if x in bands), None)
        sigma_unit = raster.units[sigma - 1] if sigma else None
        sigma_factor = units.factor(sigma_unit) if sigma_unit else factor
        yield Gridded(
            axes=_axes(raster),
            times=[days.midnight(labels.day_from_name(day or path.name))],
            instrument=_tag(raster, band, "instrument"),
            quantity=labels.stated_quantity(
                f"{name} {descriptions[name]}", _tag(raster, band, "quantity"), path.name
            ),
            no2=_layer(raster, band),
            factor=factor,
            sigma=_layer(raster, sigma) if sigma and sigma_factor else None,
            sigma_factor=sigma_factor or 1.0,
            observed=_layer(raster, bands["observed"]) if "observed" in bands else None,
        )


def refuse_needed_sidecars(path: Path) -> None:
    """A home keeps one file for each input, so all that matters has to be in it."""
    names = (f"{path.name}.aux.xml", f"{path.name}.msk", f"{path.stem}.tfw")
    if not any(path.with_name(name).exists() for name in names):
        return

    def facts() -> str:
        with _open(path) as raster:
            cells = (raster.nodatavals, raster.scales, raster.offsets, raster.mask_flag_enums)
            return repr((raster.crs, raster.transform, raster.units, raster.descriptions, cells))

    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"):
        alone = facts()
    if alone != facts():
        raise BadInputError(
            "its position, scale, unit or gaps are given in a file beside it (.aux.xml, .tfw or "
            ".msk); save it as one file, as `gdal_translate IN.tif OUT.tif` does"
        )


def refuse_damaged_blocks(path: Path) -> None:
    """GDAL can take a damaged deflate block without a word, and end it with leftover memory."""
    with _open(path) as raster, path.open("rb") as file:
        if raster.compression is not Compression.deflate:
            return
        check_size(raster.width, raster.height)
        for band in raster.indexes[: 1 if raster.interleaving is Interleaving.pixel else None]:
            for (row, column), _ in raster.block_windows(band):
                # A sparse file leaves out its empty blocks.
                if offset := raster.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", band):
                    file.seek(int(offset))
                    zlib.decompress(file.read(raster.block_size(band, row, column)))


def geotiff_axes(path: Path) -> Axes:
    with open_georeferenced(path) as raster:
        return _axes(raster)


def _open(path: Path) -> DatasetReader:
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.open(path, driver="GTiff")


def _axes(raster: DatasetReader) -> Axes:
    check_size(raster.width, raster.height)
    transform = raster.transform
    if transform.b or transform.d:
        raise BadInputError("its grid is rotated; warp it to north up")
    x = transform.c + transform.a * (np.arange(raster.width) + 0.5)
    y = transform.f + transform.e * (np.arange(raster.height) + 0.5)
    return Axes.of(x, y, CRS.from_user_input(raster.crs))


def _layer(raster: DatasetReader, band: int) -> Band:
    packing = _packing(raster, band)

    def read(_step: int, rows: slice, columns: slice) -> Doubles:
        stored = raster.read(band, window=Window.from_slices(rows, columns), masked=True)
        values: Doubles = stored.astype(np.float64).filled(np.nan)
        return values * packing.scale + packing.offset

    return Band(read, packing)


def _packing(raster: DatasetReader, band: int) -> Packing:
    stored = (raster.scales, raster.offsets, raster.nodatavals)
    return Packing(np.dtype(raster.dtypes[band - 1]), *(each[band - 1] for each in stored))


def _tag(raster: DatasetReader, band: int, *keys: str) -> str | None:
    tags = {key.casefold(): value for key, value in (raster.tags() | raster.tags(band)).items()}
    return next((tags[key] for key in keys if key in tags), None)
