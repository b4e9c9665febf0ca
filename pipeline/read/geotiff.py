"""Gridded NO2 in a GeoTIFF, whose bands are quantities of one day or have dates in their names."""

import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import rasterio
from pyproj import CRS
from rasterio.enums import Compression, Interleaving
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader
from rasterio.windows import Window

from pipeline.core import units
from pipeline.core.errors import BadInputError
from pipeline.core.grid import Doubles
from pipeline.core.settings import Quantity
from pipeline.home.inputs import Options
from pipeline.read import dating, labels
from pipeline.read.axes import Axes, check_size
from pipeline.read.gaps import Packing
from pipeline.read.gridded import Band, Gridded

_DATES = re.compile(r"(?<!\d)(19|20)\d\d[-_.]?\d\d[-_.]?\d\d([T_]?\d{4}(\d\d)?(?!\d))?")
_WHOLE_FILES_TAGS = ("time_coverage_start", "time_coverage_end", "time_coverage_duration")


@contextmanager
def open_georeferenced(path: Path) -> Iterator[DatasetReader]:
    with _open(path) as raster:
        if raster.crs is None or raster.transform.is_identity:
            raise BadInputError("it is not georeferenced")
        yield raster


@contextmanager
def open_geotiff(path: Path, options: Options, quantity: Quantity | None) -> Iterator[Gridded]:
    with open_georeferenced(path) as raster:
        series = _series(raster, options)
        descriptions = {x: _tag(raster, bands[0], "long_name") or "" for x, bands in series.items()}
        wanted = options.variable
        if wanted and wanted not in series and wanted in raster.descriptions:
            series[wanted], descriptions[wanted] = [raster.descriptions.index(wanted) + 1], ""
        name = labels.choose_variable(descriptions, wanted, quantity)
        bands = series[name]
        band = bands[0]
        factor = options.factor(raster.units[band - 1] or _tag(raster, band, "units", "unit"))
        alike = {x: others for x, others in series.items() if len(others) == len(bands)}
        sigma = next((alike[x] for x in ("sigma", *labels.sigma_names(name)) if x in alike), None)
        sigma_unit = raster.units[sigma[0] - 1] if sigma else None
        sigma_factor = units.factor(sigma_unit) if sigma_unit else factor
        times, is_bare_date = _times(raster, bands, path.name, options)
        flags = [
            (_layer(raster, alike[x]), good) for x, good in labels.GOOD_FLAGS.items() if x in alike
        ]
        if not options.has_first_rules:
            labels.refuse_other_gas(f"{name} {descriptions[name]}", path.name)
        yield Gridded(
            axes=_axes(raster),
            times=times,
            is_bare_date=is_bare_date,
            has_overpass_times=dating.are_overpass_times(_tags(raster, band), times),
            quality=flags[0] if flags and not options.has_first_rules else None,
            instrument=_tag(raster, band, "instrument"),
            quantity=labels.stated_quantity(
                f"{name} {descriptions[name]}", _tag(raster, band, "quantity"), path.name
            ),
            no2=_layer(raster, bands),
            factor=factor,
            sigma=_layer(raster, sigma) if sigma and sigma_factor else None,
            sigma_factor=sigma_factor or 1.0,
            observed=_layer(raster, alike["observed"]) if "observed" in alike else None,
        )


def _series(raster: DatasetReader, options: Options) -> dict[str, list[int]]:
    """Groups the numbers of the bands that differ only in their times."""
    series: dict[str, list[int]] = {}
    for number in raster.indexes:
        if options.has_first_rules:
            series[raster.descriptions[number - 1] or f"band{number}"] = [number]
            continue
        name = _band_name(raster, number)
        if dating.days_in_name(name):
            name = re.sub(r"^\d+_", "", _DATES.sub("", name)).strip("_-. ") or "data"
        series.setdefault(name, []).append(number)
    return series


def _band_name(raster: DatasetReader, band: int) -> str:
    """openEO puts a band's name in a tag, and so does GDAL when it copies from netCDF."""
    tags = {key.casefold(): value for key, value in raster.tags(band).items()}
    tagged = tags.get("description") or tags.get("netcdf_varname")
    return raster.descriptions[band - 1] or tagged or f"band{band}"


def _copied_time(raster: DatasetReader, band: int) -> datetime | None:
    """Decodes the time of a band that GDAL has copied from a netCDF file."""
    tags = _tags(raster, band)
    for key, value in tags.items():
        axis = key.removeprefix("netcdf_dim_")
        if axis != key and " since " in (unit := tags.get(f"{axis}#units", "")):
            if "reference" in axis + tags.get(f"{axis}#standard_name", ""):
                raise BadInputError("it lacks its forecast's valid times; use the netCDF file")
            calendar: Any = tags.get(f"{axis}#calendar", "standard")
            times: Any = netCDF4.num2date([float(value)], unit, calendar)
            return dating.parse(times[0].isoformat(timespec="seconds"))
    return None


def _times(
    raster: DatasetReader, bands: list[int], file_name: str, options: Options
) -> tuple[list[datetime], bool]:
    """Also says whether the file has only a bare date."""
    if options.has_first_rules:
        return [dating.day_from_name(file_name)], False
    names = [_band_name(raster, band) for band in bands]
    attributes = _tags(raster, bands[0]) | {"name": names[0]}
    if times := [time for band in bands if (time := _copied_time(raster, band))]:
        # A band inherits the period of the whole file that it was cut from.
        attributes = {x: y for x, y in attributes.items() if x not in _WHOLE_FILES_TAGS}
    elif dating.days_in_name(names[0]):
        times = [dating.day_from_name(name) for name in names]
    elif bands[1:] or _is_numbered(names[0], raster):
        raise BadInputError(
            "its bands are time steps with no dates; start each band's name with its day, as "
            "YYYYMMDD, or use the netCDF file that it was made from"
        )
    if times:
        dating.refuse_long_means(attributes, times, file_name)
    else:
        times = [dating.time_of_single_map(attributes, file_name)]
    return times, dating.is_bare_date(attributes, times, file_name)


def _is_numbered(name: str, raster: DatasetReader) -> bool:
    """Earth Engine tells a collection's images apart by a number before or after their names."""
    stems = [re.sub(r"^\d+_|_\d+$", "", x) for x in (name, *filter(None, raster.descriptions))]
    return stems[1:].count(stems[0]) > 1 and stems[0] not in ("band", "b")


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


def _layer(raster: DatasetReader, bands: list[int]) -> Band:
    packing = _packing(raster, bands[0])
    if len({repr(_packing(raster, band)) for band in bands}) > 1:
        raise BadInputError("its days have different scales or offsets; save it as floats")

    def read(step: int, rows: slice, columns: slice) -> Doubles:
        stored = raster.read(bands[step], window=Window.from_slices(rows, columns), masked=True)
        values: Doubles = stored.astype(np.float64).filled(np.nan)
        return values * packing.scale + packing.offset

    return Band(read, packing)


def _packing(raster: DatasetReader, band: int) -> Packing:
    stored = (raster.scales, raster.offsets, raster.nodatavals)
    return Packing(np.dtype(raster.dtypes[band - 1]), *(each[band - 1] for each in stored))


def _tag(raster: DatasetReader, band: int, *keys: str) -> str | None:
    tags = _tags(raster, band)
    return next((tags[key] for key in keys if key in tags), None)


def _tags(raster: DatasetReader, band: int) -> dict[str, str]:
    """GDAL puts a prefix on the attributes that it copies from a netCDF file."""
    tags = raster.tags() | raster.tags(band)
    return {key.casefold().removeprefix("nc_global#"): value for key, value in tags.items()}
