"""The pixel of a geostationary picture under each cell of a grid."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyproj import CRS, Proj
from pyresample.geometry import AreaDefinition

from models.interface import Floats
from pipeline.errors import BadInputError
from pipeline.grid import Doubles, Grid, Indices


@dataclass(frozen=True)
class Nearest:
    """The window of a picture that a grid needs, and each cell's pixel in it."""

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
