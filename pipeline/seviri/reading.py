"""One scene and its cloud mask onto the prior's grid, through satpy and pyresample."""

import logging
import warnings
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import dask.config
import numpy as np
from numpy.typing import NDArray
from pyorbital.astronomy import cos_zen
from pyproj import CRS
from pyresample.geometry import AreaDefinition
from satpy.dataset.dataid import DataQuery
from satpy.readers.core.loading import load_readers

from models.interface import Floats
from pipeline.errors import BadInputError
from pipeline.grid import Grid, Indices

# Natural colour's red, green and blue.
CHANNELS = ("IR_016", "VIS008", "VIS006")
CLEAR_WATER, CLEAR_LAND, CLOUD, NO_DATA = range(4)

# Under a lower sun, dividing by its height makes haze and shadow brighter than the ground.
_LEAST_COS_SUN_ZENITH = 0.2
# The reader's blocks are whole lines. Small ones keep it to the lines that the crop needs.
_DASK = {"array.chunk-size": "4MiB", "scheduler": "synchronous"}


@dataclass(frozen=True)
class _Nearest:
    """The window of a picture that a grid needs, and each cell's pixel in it."""

    window: tuple[slice, slice]
    rows: Indices
    columns: Indices
    outside: NDArray[np.bool_]

    def resample(self, crop: Any) -> Floats:
        cells = np.asarray(crop, np.float32)[self.rows, self.columns]
        return np.where(self.outside, np.float32("nan"), cells)


@dataclass(frozen=True)
class Scene:
    time: datetime
    view: CRS
    reflectance: Floats


def clear_ground(scene_path: Path, mask_path: Path, grid: Grid, slot: datetime) -> Floats:
    """Natural colour as reflectance, and NaN wherever the mask does not say clear."""
    scene = read_natural_colour(scene_path, grid)
    mask_time, classes = read_cloud_mask(mask_path, grid, scene.view)
    if not scene.time == mask_time == slot:
        raise BadInputError(f"the scene is of {scene.time:%F %R} and the mask of {mask_time:%F %R}")
    clear = np.isin(classes, (CLEAR_WATER, CLEAR_LAND)) & np.isfinite(scene.reflectance).all(0)
    return np.where(clear, scene.reflectance, np.float32("nan"))


def read_natural_colour(path: Path, grid: Grid) -> Scene:
    """satpy's `natural_color`, with only the crop calibrated."""
    with dask.config.set(_DASK), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "The quality flag for this file indicates not OK")
        reader = _reader("seviri_l1b_native", path)
        ((file,),) = reader.file_handlers.values()
        percent = []
        for name in CHANNELS:
            counts = _load(reader, DataQuery(name=name, calibration="counts"))
            nearest = _nearest(counts.attrs["area"], grid)
            wanted = {"name": name, "calibration": "reflectance"}
            percent.append(
                nearest.resample(file.calibrate(counts[nearest.window].compute(), wanted))
            )
    sun = cos_zen(file.start_time, grid.lons[None], grid.lats[:, None])
    colours = np.stack(percent) / (100 * np.where(sun >= _LEAST_COS_SUN_ZENITH, sun, np.nan))
    time = file.start_time.replace(tzinfo=UTC)
    return Scene(time, counts.attrs["area"].crs, colours.astype(np.float32))


def read_cloud_mask(
    path: Path, grid: Grid, view: CRS | None = None
) -> tuple[datetime, NDArray[np.uint8]]:
    """With its scene's `view`, each cell gets the class of the very pixel that gives its colour.

    A mask states a slightly different Earth from its scene's, which would let cloud edges through.
    """
    with dask.config.set(_DASK):
        mask = _load(_reader("seviri_l2_grib", path), DataQuery(name="cloud_mask"))
        area = mask.attrs["area"]
        if view is not None:
            if len({x.to_cf()["longitude_of_projection_origin"] for x in (view, area.crs)}) > 1:
                raise BadInputError("the scene and the mask are seen from different longitudes")
            area = area.copy(projection=view)
        nearest = _nearest(area, grid)
        classes = np.nan_to_num(nearest.resample(mask[nearest.window]), nan=NO_DATA)
    return mask.attrs["start_time"].replace(tzinfo=UTC), classes.astype(np.uint8)


def _reader(name: str, path: Path) -> Any:
    logging.getLogger("satpy").setLevel(logging.CRITICAL)
    logging.getLogger("native_msg").setLevel(logging.CRITICAL)
    return load_readers([str(path)], name)[name]


def _load(reader: Any, query: DataQuery) -> Any:
    loaded = reader.load([query])
    if not loaded:
        raise BadInputError(f"it holds no {query['name']}")
    return loaded[query]


@lru_cache(maxsize=4)
def _nearest(area: AreaDefinition, grid: Grid) -> _Nearest:
    lon, lat = grid.area.get_proj_coords()
    columns, rows = area.get_array_indices_from_lonlat((lon + 180) % 360 - 180, lat)
    outside = np.ma.getmaskarray(rows) | np.ma.getmaskarray(columns)
    if outside.all():
        raise BadInputError("it shows none of the grid")
    top, bottom, left, right = (
        int(f(x.data[~outside])) for x in (rows, columns) for f in (np.min, np.max)
    )
    return _Nearest(
        (slice(top, bottom + 1), slice(left, right + 1)),
        rows.data.clip(top, bottom) - top,
        columns.data.clip(left, right) - left,
        outside,
    )
