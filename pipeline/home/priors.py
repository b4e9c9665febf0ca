"""The home's copies of its priors, which are pictures of the ground."""

import hashlib
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from models.interface import Floats
from pipeline.core import days
from pipeline.core.errors import HomeError
from pipeline.core.files import replacing
from pipeline.core.grid import CRS
from pipeline.home.folder import Home

if TYPE_CHECKING:
    from rasterio.io import DatasetReader

# A younger mosaic is left alone, so that a restart does not download again.
_FRESH = timedelta(days=20)

# The bands are red, green, blue and a fourth that is 0 where the ground is unknown.
Picture = NDArray[np.uint8]


class Origin(BaseModel):
    """Says where a prior came from. An imported one has no scenes."""

    model_config = ConfigDict(frozen=True)

    source: str
    scenes: list[datetime] = []
    installed: datetime | None = None

    @property
    def is_due(self) -> bool:
        """The monthly build replaces an old mosaic, but never an imported picture."""
        return bool(self.scenes and self.installed and days.now() - self.installed >= _FRESH)


def name_of(picture: Picture) -> str:
    return hashlib.sha256(picture.tobytes()).hexdigest()[:12]


def keep(home: Home, picture: Picture, made: Origin) -> str:
    """Copies the picture into the home, and returns its name there."""
    import rasterio  # noqa: PLC0415

    name, grid = name_of(picture), home.grid.for_prior
    size = {"count": 4, "height": grid.rows, "width": grid.columns, "dtype": "uint8"}
    with (
        replacing(_kept_path(home, name)) as partial,
        rasterio.open(
            partial, "w", "GTiff", crs=CRS, transform=grid.transform, compress="deflate", **size
        ) as raster,
    ):
        raster.write(picture)
        installed = made.model_copy(update={"installed": days.now()})
        raster.update_tags(origin=installed.model_dump_json())
    return name


def load(home: Home, name: str) -> Picture:
    with _open_kept(home, name) as raster:
        return np.asarray(raster.read())


def origin(home: Home, name: str) -> Origin:
    with _open_kept(home, name) as raster:
        tag = raster.tags().get("origin")
    return Origin.model_validate_json(tag) if tag else Origin(source="an imported picture")


def _open_kept(home: Home, name: str) -> DatasetReader:
    import rasterio  # noqa: PLC0415

    if not _kept_path(home, name).exists():
        raise HomeError(f"{_kept_path(home, name)} is missing; restore it from a backup")
    return rasterio.open(_kept_path(home, name))


def _kept_path(home: Home, name: str) -> Path:
    return home.path / "priors" / f"{name}.tif"


def as_picture(rgb: Floats) -> Picture:
    known = np.isfinite(rgb.sum(0))
    colours = np.where(known, np.clip(255 * rgb, 0, 255).round(), 0)
    return np.concatenate([colours, 255 * known[None]]).astype(np.uint8)


def as_rgb(picture: Picture) -> Floats:
    return np.where(picture[3], picture[:3].astype(np.float32) / 255, np.nan).astype(np.float32)
