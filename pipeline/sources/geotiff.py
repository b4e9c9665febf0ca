"""Gridded NO2 in a GeoTIFF, dated by its name."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import rasterio
from pyproj import CRS
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader
from rasterio.windows import Window

from pipeline import days
from pipeline.errors import BadInputError
from pipeline.grid import Doubles
from pipeline.settings import Quantity
from pipeline.sources import labels, units
from pipeline.sources.axes import Axes
from pipeline.sources.gridded import Gridded, Layer
from pipeline.sources.options import Options

_SUSPECT_ZERO_SHARE = 0.05


@contextmanager
def open_georeferenced(path: Path) -> Iterator[DatasetReader]:
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        raster = rasterio.open(path, driver="GTiff")
    with raster:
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
        yield Gridded(
            axes=_axes(raster),
            times=[days.midnight(labels.day_from_name(path.name))],
            instrument=_tag(raster, band, "instrument"),
            quantity=labels.stated_quantity(f"{name} {descriptions[name]}"),
            no2=_refusing_zero_gaps(_layer(raster, band), raster, band),
            factor=factor,
            sigma=_layer(raster, bands["sigma"]) if "sigma" in bands else None,
            sigma_factor=factor,
            observed=_layer(raster, bands["observed"]) if "observed" in bands else None,
        )


def geotiff_axes(path: Path) -> Axes:
    with open_georeferenced(path) as raster:
        return _axes(raster)


def _axes(raster: DatasetReader) -> Axes:
    transform = raster.transform
    if transform.b or transform.d:
        raise BadInputError("its grid is rotated; warp it to north up")
    x = transform.c + transform.a * (np.arange(raster.width) + 0.5)
    y = transform.f + transform.e * (np.arange(raster.height) + 0.5)
    return Axes.of(x, y, CRS.from_user_input(raster.crs))


def _layer(raster: DatasetReader, band: int) -> Layer:
    def read(_step: int, rows: slice, columns: slice) -> Doubles:
        stored = raster.read(band, window=Window.from_slices(rows, columns), masked=True)
        values: Doubles = stored.astype(np.float64).filled(np.nan)
        return values * float(raster.scales[band - 1]) + float(raster.offsets[band - 1])

    return read


def _refusing_zero_gaps(layer: Layer, raster: DatasetReader, band: int) -> Layer:
    """Some exports write masked cells as 0 and declare nothing, which would pass for clean air."""

    def read(step: int, rows: slice, columns: slice) -> Doubles:
        values = layer(step, rows, columns)
        if not np.isnan(values).any() and (values == 0).mean() > _SUSPECT_ZERO_SHARE:
            raise BadInputError(
                f"{(values == 0).mean():.0%} of its cells are exactly 0 and it declares no no-data "
                "value; declare one, as `rio edit-info --nodata 0 FILE` does"
            )
        return values

    return read if MaskFlags.all_valid in raster.mask_flag_enums[band - 1] else layer


def _tag(raster: DatasetReader, band: int, *keys: str) -> str | None:
    tags = {key.casefold(): value for key, value in (raster.tags() | raster.tags(band)).items()}
    return next((tags[key] for key in keys if key in tags), None)
