"""Reads a SEVIRI scene and its cloud mask, and gives the clear ground on the prior's grid."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import dask.config
import eccodes
import numpy as np
from numpy.typing import NDArray
from pyorbital.astronomy import cos_zen
from pyproj import CRS, Proj
from pyresample.geometry import AreaDefinition
from satpy.dataset.dataid import DataQuery
from satpy.readers.core.loading import load_readers
from satpy.readers.core.seviri import calculate_area_extent

from models.interface import Floats
from pipeline.core.errors import BadInputError
from pipeline.core.grid import Doubles, Grid, Indices

CLEAR_WATER, CLEAR_LAND, CLOUD, NO_DATA = range(4)
DISC_PIXELS = 3712
PIXEL_METRES = 3000.403165817

_PARAMETER = 7

Keys = Callable[[str], Any]

# These are the red, green and blue of natural colour.
CHANNELS = ("IR_016", "VIS008", "VIS006")

_READER = "seviri_l1b_native"
# Under a lower sun, dividing by its height makes haze and shadow brighter than the ground.
_LEAST_COS_SUN_ZENITH = 0.2
# The reader's blocks are whole lines. Larger ones take more memory, and smaller ones more time.
_DASK = {"array.chunk-size": "16MiB", "scheduler": "synchronous"}


@dataclass(frozen=True)
class Nearest:
    """Holds the window of a picture that a grid needs, and each cell's pixel in it."""

    window: tuple[slice, slice]
    rows: Indices
    columns: Indices
    outside: NDArray[np.bool_]

    def resample(self, crop: Any) -> Floats:
        cells = np.asarray(crop, np.float32)[self.rows, self.columns]
        return np.where(self.outside, np.float32("nan"), cells)


@lru_cache(maxsize=4)
def nearest_pixels(area: AreaDefinition, grid: Grid) -> Nearest:
    columns, rows = area.get_array_indices_from_projection_coordinates(*_seen(area.crs, grid))
    outside = np.ma.getmaskarray(rows) | np.ma.getmaskarray(columns)
    if outside.all():
        raise BadInputError("it shows none of the grid")
    top, bottom, left, right = (
        int(f(x.data[~outside])) for x in (rows, columns) for f in (np.min, np.max)
    )
    return Nearest(
        (slice(top, bottom + 1), slice(left, right + 1)),
        rows.data.clip(top, bottom) - top,
        columns.data.clip(left, right) - left,
        outside,
    )


@lru_cache(maxsize=1)
def _seen(view: CRS, grid: Grid) -> tuple[Doubles, Doubles]:
    lon, lat = grid.area.get_proj_coords()
    x, y = Proj(view)((lon + 180) % 360 - 180, lat)
    return x, y


def read_cloud_mask(
    path: Path, grid: Grid, view: CRS | None = None
) -> tuple[datetime, NDArray[np.uint8]]:
    """With its scene's `view`, each cell gets the class of the very pixel that gives its colour.

    A mask states a slightly different Earth from its scene's, which would let cloud edges through.
    """
    with path.open("rb") as file:
        if (message := eccodes.codes_grib_new_from_file(file)) is None:
            raise BadInputError("it holds no cloud mask")
    try:
        key = partial(eccodes.codes_get, message)
        nearest = nearest_pixels(_mask_area(key, view), grid)
        disc = eccodes.codes_get_float_array(message, "values").reshape(DISC_PIXELS, -1)
        time = datetime.fromisoformat(f"{key('dataDate')}T{key('dataTime'):04}Z")
    finally:
        eccodes.codes_release(message)
    return time, np.fmin(nearest.resample(disc[nearest.window]), NO_DATA).astype(np.uint8)


def _mask_area(key: Keys, view: CRS | None) -> AreaDefinition:
    if key("parameterNumber") != _PARAMETER:
        raise BadInputError("it holds no cloud mask")
    if (key("Nx"), key("Ny"), key("numberOfDataPoints") / DISC_PIXELS) != (DISC_PIXELS,) * 3:
        raise BadInputError(f"its mask is not of {DISC_PIXELS} x {DISC_PIXELS} pixels")
    longitude = key("longitudeOfSubSatellitePointInDegrees")
    if view is None:
        a, b = (1000 * key(f"earth{axis}Axis") for axis in ("Major", "Minor"))
        view = CRS(proj="geos", lon_0=longitude, h=a * (key("NrInRadiusOfEarth") - 1), a=a, b=b)
    elif view.to_cf()["longitude_of_projection_origin"] != longitude:
        raise BadInputError("the scene and the mask are seen from different longitudes")
    edges = {"east": 1, "south": 1, "west": DISC_PIXELS, "north": DISC_PIXELS}
    steps = dict.fromkeys(("column_step", "line_step"), PIXEL_METRES)
    extent = calculate_area_extent({"center_point": key("XpInGridLengths"), **edges, **steps})
    return AreaDefinition("mask", "mask", "geos", view, DISC_PIXELS, DISC_PIXELS, extent)


@dataclass(frozen=True)
class Scene:
    time: datetime
    view: CRS
    reflectance: Floats


def clear_ground(scene_path: Path, mask_path: Path, grid: Grid, slot: datetime) -> Floats:
    """Gives natural colour as reflectance, and NaN wherever the mask does not say clear."""
    scene = read_natural_colour(scene_path, grid)
    mask_time, classes = read_cloud_mask(mask_path, grid, scene.view)
    if not scene.time == mask_time == slot:
        raise BadInputError(f"the scene is of {scene.time:%F %R} and the mask of {mask_time:%F %R}")
    clear = np.isin(classes, (CLEAR_WATER, CLEAR_LAND)) & np.isfinite(scene.reflectance).all(0)
    return np.where(clear, scene.reflectance, np.float32("nan"))


def read_natural_colour(path: Path, grid: Grid) -> Scene:
    """Reproduces satpy's `natural_color`, but calibrates only the crop."""
    with dask.config.set(_DASK), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "The quality flag for this file indicates not OK")
        reader = _reader(path)
        ((file,),) = reader.file_handlers.values()
        percent = []
        for name in CHANNELS:
            counts = _load(reader, DataQuery(name=name, calibration="counts"))
            nearest = nearest_pixels(counts.attrs["area"], grid)
            wanted = {"name": name, "calibration": "reflectance"}
            percent.append(
                nearest.resample(file.calibrate(counts[nearest.window].compute(), wanted))
            )
    sun = cos_zen(file.start_time, grid.lons[None], grid.lats[:, None])
    colours = np.stack(percent) / (100 * np.where(sun >= _LEAST_COS_SUN_ZENITH, sun, np.nan))
    time = file.start_time.replace(tzinfo=UTC)
    return Scene(time, counts.attrs["area"].crs, colours.astype(np.float32))


def _reader(path: Path) -> Any:
    logging.getLogger("satpy").setLevel(logging.CRITICAL)
    logging.getLogger("native_msg").setLevel(logging.CRITICAL)
    return load_readers([str(path)], _READER)[_READER]


def _load(reader: Any, query: DataQuery) -> Any:
    loaded = reader.load([query])
    if not loaded:
        raise BadInputError(f"it holds no {query['name']}")
    return loaded[query]
