"""The priors that a home keeps, and `prior.zarr`, which shows the current one."""

import hashlib
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import rasterio
import zarr
from pydantic import BaseModel, ConfigDict
from rasterio.io import DatasetReader

from models.interface import PRIOR_ZOOM, TILE_CELLS
from pipeline import cf, days
from pipeline.errors import HomeError
from pipeline.files import replacing
from pipeline.grid import CRS
from pipeline.home import Home
from pipeline.sources.picture import Picture, as_rgb
from pipeline.zarr_store import consolidate, create_axes, open_owned

STORE = "prior.zarr"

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
        with open_owned(home, STORE) as group:
            _write_store(group, home, name)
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
    if name := home.record.prior:
        with open_owned(home, STORE) as group:
            if group.attrs.get("prior") != name:
                _write_store(group, home, name)


def _open_kept(home: Home, name: str) -> DatasetReader:
    if not _kept_path(home, name).exists():
        raise HomeError(f"{_kept_path(home, name)} is missing; restore it from a backup")
    return rasterio.open(_kept_path(home, name))


def _kept_path(home: Home, name: str) -> Path:
    return home.path / "priors" / f"{name}.tif"


def _write_store(group: zarr.Group, home: Home, name: str) -> None:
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
