"""The visual prior: a picture of the ground, four times finer than the grid."""

import hashlib
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import rasterio
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict
from rasterio.enums import ColorInterp, Resampling
from rasterio.io import DatasetReader
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform_bounds

from models.interface import PRIOR_ZOOM, TILE_CELLS, Floats
from pipeline import cf, days
from pipeline.errors import BadInputError, HomeError
from pipeline.files import replacing
from pipeline.folders import reaching
from pipeline.grid import CRS, Grid
from pipeline.home import Home
from pipeline.sources.formats import Format, detect, naming, refusing_damage
from pipeline.sources.geotiff import open_georeferenced
from pipeline.zarr_store import consolidate, create_axes, open_owned

# Red, green, blue and a fourth band that is 0 where the ground is unknown.
Picture = NDArray[np.uint8]

STORE = "prior.zarr"

_COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
# Reflectance, bytes, reflectance x 10,000, and 16 bits.
_WHITES = (1, 255, 10_000, 65_535)
# A younger mosaic is left alone, so that a restart does not download again.
_FRESH = timedelta(days=20)


class Origin(BaseModel):
    """Where a prior came from. An imported one has no scenes."""

    model_config = ConfigDict(frozen=True)

    source: str
    scenes: list[datetime] = []
    installed: datetime | None = None

    @property
    def is_due(self) -> bool:
        """For the monthly build. A picture that someone chose is never replaced unasked."""
        return bool(self.scenes and self.installed and days.now() - self.installed >= _FRESH)


def read_picture(path: Path, grid: Grid) -> Picture:
    """Resample any RGB GeoTIFF to the prior's grid."""
    with naming(path), refusing_damage():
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


def as_picture(rgb: Floats) -> Picture:
    known = np.isfinite(rgb.sum(0))
    colours = np.where(known, np.clip(255 * rgb, 0, 255).round(), 0)
    return np.concatenate([colours, 255 * known[None]]).astype(np.uint8)


def as_rgb(picture: Picture) -> Floats:
    return np.where(picture[3], picture[:3].astype(np.float32) / 255, np.nan).astype(np.float32)


def name_of(picture: Picture) -> str:
    return hashlib.sha256(picture.tobytes()).hexdigest()[:12]


def install(home: Home, picture: Picture, made: Origin) -> str:
    """Keep the picture and make it the prior of the maps to come. Returns its name."""
    name = name_of(picture)
    grid = home.grid.for_prior
    size = {"count": 4, "height": grid.rows, "width": grid.columns, "dtype": "uint8"}
    with home.writing():
        with (
            replacing(_kept_path(home, name)) as partial,
            rasterio.open(
                partial, "w", "GTiff", crs=CRS, transform=grid.transform, compress="deflate", **size
            ) as raster,
        ):
            raster.write(picture)
            raster.update_tags(
                origin=made.model_copy(update={"installed": days.now()}).model_dump_json()
            )
        with reaching(home.zarr_url):
            _write_store(home, name)
        home.update(prior=name)
    return name


def load(home: Home, name: str) -> Picture:
    with _open_kept(home, name) as raster:
        return np.asarray(raster.read())


def origin(home: Home, name: str) -> Origin:
    with _open_kept(home, name) as raster:
        tag = raster.tags().get("origin")
    return Origin.model_validate_json(tag) if tag else Origin(source="an imported picture")


def restore_store(home: Home) -> None:
    name = home.record.prior
    if name and open_owned(home, STORE).attrs.get("prior") != name:
        with reaching(home.zarr_url):
            _write_store(home, name)


def _open_kept(home: Home, name: str) -> DatasetReader:
    if not _kept_path(home, name).exists():
        raise HomeError(f"{_kept_path(home, name)} is missing; restore it from a backup")
    return rasterio.open(_kept_path(home, name))


def _kept_path(home: Home, name: str) -> Path:
    return home.path / "priors" / f"{name}.tif"


def _warp(raster: DatasetReader, grid: Grid) -> Floats:
    if raster.count < len(_COLOURS):
        raise BadInputError(f"it has {raster.count} band(s), and a prior needs red, green and blue")
    labelled = set(_COLOURS) <= set(raster.colorinterp)
    bands = [raster.colorinterp.index(colour) + 1 for colour in _COLOURS] if labelled else [1, 2, 3]
    west, south, east, north = transform_bounds(raster.crs, CRS, *raster.bounds)
    coarser = abs(north - south) / raster.height > 1.01 * grid.lat_step
    rgb = np.full((len(bands), *grid.shape), np.nan, np.float32)
    for turn in (0, 360, -360):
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


def _write_store(home: Home, name: str) -> None:
    group = open_owned(home, STORE)
    # Until it is whole, the store is no prior's.
    group.update_attributes({"prior": None})
    create_axes(group, home.grid.for_prior)
    group.create_array(
        "rgb",
        data=as_rgb(load(home, name)),
        chunks=(3, TILE_CELLS * PRIOR_ZOOM, TILE_CELLS * PRIOR_ZOOM),
        fill_value=np.nan,
        dimension_names=["band", "lat", "lon"],
        attributes={
            "long_name": "red, green and blue of the ground",
            "units": "1",
            "grid_mapping": "crs",
            "coordinates": "crs",
        },
        overwrite=True,
    )
    consolidate(
        group, cf.CONVENTIONS | {"prior": name} | origin(home, name).model_dump(mode="json")
    )
