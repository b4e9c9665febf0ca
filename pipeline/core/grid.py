"""The regular latitude-longitude grid of a home, and its tiles.

Every command reads the grid, so libraries are imported only by the properties that need them.
"""

import math
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, ConfigDict

from models import PRIOR_ZOOM, TILE_CELLS
from pipeline.core.errors import No2fillError

if TYPE_CHECKING:
    import numpy as np
    from affine import Affine
    from numpy.typing import NDArray
    from pyresample.geometry import AreaDefinition

type Doubles = NDArray[np.float64]
type Indices = NDArray[np.intp]
# Bounds are west, south, east and north, in degrees.
type Bounds = tuple[float, float, float, float]

CRS = "EPSG:4326"
# A longitude may need one of these shifts to fall in a grid's own range.
TURNS_DEGREES = (-360, 0, 360)
KM_PER_DEGREE = 111.2
LARGEST_GRID_CELLS = 10_000_000

_STRIP_CELLS = 2**16
_BATCH_CELLS, _MOST_BATCH_DAYS = 2**22, 16
_POLE, _ALL_ROUND_DEGREES = 90, 360
_LEAST_STEP_DEGREES, _MOST_STEP_DEGREES = 0.001, 10


class Grid(BaseModel):
    """North is up. `west` lies in -180..180, and `east` exceeds 180 on a grid that crosses it."""

    model_config = ConfigDict(frozen=True)

    west: float
    north: float
    lon_step: float
    lat_step: float
    columns: int
    rows: int

    @classmethod
    def covering(cls, bounds: Bounds, step: float) -> Self:
        """Its north-west corner is that of the bounds. A part of a cell counts as a whole one."""
        west, south, east, north = bounds
        width = east - west + _ALL_ROUND_DEGREES * (east < west)
        if not (-_POLE <= south < north <= _POLE and 0 < width <= _ALL_ROUND_DEGREES):
            raise No2fillError(
                "bounds are west, south, east and north in degrees, with south below north, both "
                f"within 90, and west unlike east; these are {' '.join(f'{x:g}' for x in bounds)}"
            )
        if not _LEAST_STEP_DEGREES <= step <= _MOST_STEP_DEGREES:
            raise No2fillError(
                f"a step is {_LEAST_STEP_DEGREES} to {_MOST_STEP_DEGREES} degrees, not {step:g}"
            )
        columns, rows = (math.ceil(round(x / step, 6)) or 1 for x in (width, north - south))
        if columns * rows > LARGEST_GRID_CELLS:
            raise No2fillError(
                f"{columns} x {rows} cells pass the limit of {LARGEST_GRID_CELLS}; choose smaller "
                "--bounds or a larger --step"
            )
        west = round((west + 180) % _ALL_ROUND_DEGREES - 180, 10)
        steps = {"lon_step": step, "lat_step": step}
        grid = cls(west=west, north=north, columns=columns, rows=rows, **steps)
        if grid.south < -_POLE or round(columns * step, 10) > _ALL_ROUND_DEGREES:
            raise No2fillError(
                f"whole cells of {step:g} degrees would pass the pole or go round the Earth; "
                "choose a step that divides the bounds"
            )
        return grid

    @property
    def bounds(self) -> Bounds:
        return self.west, self.south, self.east, self.north

    @property
    def east(self) -> float:
        return round(self.west + self.columns * self.lon_step, 10)

    @property
    def south(self) -> float:
        return round(self.north - self.rows * self.lat_step, 10)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def area(self) -> AreaDefinition:
        from pyresample.geometry import AreaDefinition

        size = self.columns, self.rows
        return AreaDefinition("no2fill", str(self), "lonlat", CRS, *size, self.bounds)

    @property
    def transform(self) -> Affine:
        from affine import Affine

        return Affine(self.lon_step, 0, self.west, 0, -self.lat_step, self.north)

    @property
    def lons(self) -> Doubles:
        return _centres(self.west, self.lon_step, self.columns)

    @property
    def lats(self) -> Doubles:
        return _centres(self.north, -self.lat_step, self.rows)

    @property
    def for_prior(self) -> Self:
        steps = {"lon_step": self.lon_step / PRIOR_ZOOM, "lat_step": self.lat_step / PRIOR_ZOOM}
        size = {"columns": self.columns * PRIOR_ZOOM, "rows": self.rows * PRIOR_ZOOM}
        return self.model_copy(update=steps | size)

    @property
    def cells(self) -> int:
        return self.rows * self.columns

    @property
    def strips(self) -> list[tuple[slice, slice]]:
        """Divides the grid into whole rows of tiles, small enough to hold for a chunk's days."""
        height = TILE_CELLS * max(_STRIP_CELLS // (TILE_CELLS * self.columns), 1)
        tops = range(0, self.rows, height)
        return [(slice(x, min(x + height, self.rows)), slice(0, self.columns)) for x in tops]

    @property
    def days_per_batch(self) -> int:
        """So many whole days are read at once, for work that needs no tiles."""
        return min(max(_BATCH_CELLS // self.cells, 1), _MOST_BATCH_DAYS)

    def overlaps(self, other: Grid) -> bool:
        across = any(
            self.west < other.east + turn and other.west + turn < self.east
            for turn in TURNS_DEGREES
        )
        return across and self.south < other.north and other.south < self.north

    def contains(self, other: Grid) -> bool:
        width, slack = self.east - self.west, 1e-9
        beyond = (other.west - self.west + slack) % 360 + other.east - other.west - width
        across = width >= _ALL_ROUND_DEGREES - slack or beyond <= 2 * slack
        return across and self.south <= other.south and other.north <= self.north

    def to_cells(self, lon: Doubles, lat: Doubles) -> tuple[Doubles, Doubles]:
        """Gives columns and rows, counted from the north-west corner and not wrapped."""
        return (lon - self.west) / self.lon_step, (self.north - lat) / self.lat_step

    def __str__(self) -> str:
        return (
            f"{self.columns} x {self.rows} cells of {self.lon_step:g} x {self.lat_step:g} degrees, "
            f"longitude {self.west:g} to {self.east:g}, latitude {self.south:g} to {self.north:g}"
        )


def _centres(edge: float, step: float, count: int) -> Doubles:
    import numpy as np

    return (edge + (np.arange(count) + 0.5) * step).round(10)


MOROCCO = Grid(west=-18, north=38.4, lon_step=0.1, lat_step=0.1, columns=192, rows=192)
