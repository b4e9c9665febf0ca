"""The clear ground of one scene, read by satpy, on the prior's grid."""

import logging
import warnings
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import dask.config
import numpy as np
from pyorbital.astronomy import cos_zen
from pyproj import CRS
from satpy.dataset.dataid import DataQuery
from satpy.readers.core.loading import load_readers

from models.interface import Floats
from pipeline.errors import BadInputError
from pipeline.grid import Grid
from pipeline.seviri.cloud_mask import CLEAR_LAND, CLEAR_WATER, read_cloud_mask
from pipeline.seviri.nearest import nearest_pixels

# Natural colour's red, green and blue.
CHANNELS = ("IR_016", "VIS008", "VIS006")

_READER = "seviri_l1b_native"
# Under a lower sun, dividing by its height makes haze and shadow brighter than the ground.
_LEAST_COS_SUN_ZENITH = 0.2
# The reader's blocks are whole lines. Larger ones take more memory, and smaller ones more time.
_DASK = {"array.chunk-size": "16MiB", "scheduler": "synchronous"}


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
