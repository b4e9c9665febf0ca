"""A granule, and its pixels' footprints on the ground."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pipeline.core.grid import TURNS_DEGREES, Doubles, Grid, Indices

# Pixels and cells that no atmosphere could give are counted under this name.
IMPOSSIBLE = "impossible value"

# Even a back-scan pixel at the swath's edge is smaller.
_LARGEST_SIDE_DEGREES = 8
_LARGEST_LONGITUDE_SPAN = 90
_TURNS = np.array(TURNS_DEGREES)
_NEXT = [1, 2, 3, 0]


@dataclass(frozen=True)
class Footprints:
    """Corners are (pixels, 4), in ring order. `no2` is NaN where screening rejected the pixel."""

    time: NDArray[np.datetime64]
    lon: Doubles
    lat: Doubles
    no2: Doubles
    sigma: Doubles

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(x, f.name) for x in parts]) for f in fields(cls)))

    def __getitem__(self, chosen: NDArray[np.bool_] | Indices) -> Self:
        if chosen.dtype == bool and chosen.all():
            return self
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.time)

    @property
    def day(self) -> NDArray[np.datetime64]:
        return self.time.astype("datetime64[D]")

    def reaching(self, grid: Grid) -> NDArray[np.bool_]:
        """Marks, for each of the `_TURNS`, the pixels that reach the grid when shifted by it."""
        (west, east), (south, north) = (_extent(axis) for axis in (self.lon, self.lat))
        across = (east + _TURNS[:, None] > grid.west) & (west + _TURNS[:, None] < grid.east)
        return np.asarray(across & (north > grid.south) & (south < grid.north))

    def touching(self, grid: Grid) -> Self:
        """Gives the footprints that reach the grid, shifted into its range of longitudes."""
        turn, pixel = self.reaching(grid).nonzero()
        near = self[pixel]
        return replace(near, lon=near.lon + _TURNS[turn, None])


@dataclass(frozen=True)
class Granule:
    # The kind is "near-real-time" or "offline".
    kind: str
    revision: int
    # The name starts with "simulated" if the granule is.
    instrument: str
    satellite: str | None
    footprints: Footprints
    # These count the pixels that passed, and those that each test was the first to reject.
    counts: dict[str, int]


def _extent(corners: Doubles) -> tuple[Doubles, Doubles]:
    """The corners are transposed because numpy is many times slower along a short last axis."""
    by_corner = np.ascontiguousarray(corners.T)
    return by_corner.min(0), by_corner.max(0)


def usable_corners(lon: Doubles, lat: Doubles) -> tuple[Doubles, NDArray[np.bool_]]:
    """Returns longitudes unwrapped across 0 and 180, and which pixels are small and convex."""
    in_range = ((lon >= -180) & (lon <= 360) & (abs(lat) <= 90)).all(1)  # noqa: PLR2004
    first = (lon[:, :1] + 180) % 360 - 180
    lon = lon - 360 * np.floor((lon - first + 180) / 360)
    east, north = (axis[:, _NEXT] - axis for axis in (lon, lat))
    shrunk = east * np.cos(np.radians(lat.astype(np.float32))).astype(np.float64)
    small = shrunk**2 + north**2 < _LARGEST_SIDE_DEGREES**2
    small &= abs(east) < _LARGEST_LONGITUDE_SPAN
    turn = east * north[:, _NEXT] - north * east[:, _NEXT]
    return lon, np.asarray(in_range & small.all(1) & ((turn > 0).all(1) | (turn < 0).all(1)))
