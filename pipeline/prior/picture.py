"""Reads any RGB GeoTIFF onto the prior's grid, and installs a picture as the home's prior."""

from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp, Resampling
from rasterio.io import DatasetReader
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform_bounds

from models.interface import Floats
from pipeline.core.errors import BadInputError
from pipeline.core.grid import CRS, TURNS_DEGREES, Grid
from pipeline.home import priors
from pipeline.home.folder import Home
from pipeline.home.priors import Picture, as_picture
from pipeline.read.formats import Format, detect, errors_naming, refusing_damage
from pipeline.read.geotiff import open_georeferenced

_COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
# White has these values in reflectance, bytes, reflectance x 10,000, and 16 bits.
_WHITES = (1, 255, 10_000, 65_535)


def read_picture(path: Path, grid: Grid) -> Picture:
    with errors_naming(path), refusing_damage():
        if detect(path) is not Format.GEOTIFF:
            raise BadInputError("it is not a GeoTIFF")
        with open_georeferenced(path) as raster:
            rgb = _warp(raster, grid.for_prior)
            is_bytes = raster.dtypes[0] == "uint8"
        known = np.isfinite(rgb.sum(0))
        if not known.any():
            raise BadInputError(f"it shows none of the grid ({grid})")
    bright = 255 if is_bytes else np.percentile(rgb[:, known], 99)
    white = next((each for each in _WHITES if bright <= 1.5 * each), bright)
    return as_picture(rgb / white)


def install_prior(home: Home, picture: Picture, origin: priors.Origin) -> str:
    """Makes the picture the prior of the maps to come, and returns its name."""
    # `fill` reads pictures too, and has no use for zarr.
    from pipeline.stores.zarr_store import write_prior_store  # noqa: PLC0415

    with home.writer_lock():
        name = priors.keep(home, picture, origin)
        write_prior_store(home, name)
        home.update(prior=name)
    return name


def _warp(raster: DatasetReader, grid: Grid) -> Floats:
    if raster.count < len(_COLOURS):
        raise BadInputError(f"it has {raster.count} band(s), and a prior needs red, green and blue")
    labelled = set(_COLOURS) <= set(raster.colorinterp)
    bands = [raster.colorinterp.index(colour) + 1 for colour in _COLOURS] if labelled else [1, 2, 3]
    west, south, east, north = transform_bounds(raster.crs, CRS, *raster.bounds)
    coarser = abs(north - south) / raster.height > 1.01 * grid.lat_step
    rgb = np.full((len(bands), *grid.shape), np.nan, np.float32)
    for turn in sorted(TURNS_DEGREES, key=abs):
        if turn and not (grid.west + turn < east and grid.east + turn > west):
            continue
        with WarpedVRT(
            raster,
            crs=CRS,
            transform=grid.model_copy(update={"west": grid.west + turn}).transform,
            width=grid.columns,
            height=grid.rows,
            dtype="float32",
            nodata=np.nan,
            resampling=Resampling.bilinear if coarser else Resampling.average,
        ) as warped:
            np.copyto(rgb, warped.read(bands), where=np.isnan(rgb))
    return rgb
