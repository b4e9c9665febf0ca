"""Satellite pixels as quadrilaterals on the ground."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pipeline.grid import Doubles, Grid

# Even a back-scan pixel at the swath's edge is smaller.
_LARGEST_SIDE_DEGREES = 8
_LARGEST_LONGITUDE_SPAN = 90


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

    def __getitem__(self, chosen: NDArray[np.bool_]) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.time)

    @property
    def day(self) -> NDArray[np.datetime64]:
        return self.time.astype("datetime64[D]")

    def touching(self, grid: Grid) -> Self:
        """Those that reach the grid, moved by whole turns into its range of longitudes."""
        near = self[(self.lat.max(1) > grid.south) & (self.lat.min(1) < grid.north)]
        west, east = near.lon.min(1), near.lon.max(1)
        parts = []
        for turn in (-360, 0, 360):
            part = near[(east + turn > grid.west) & (west + turn < grid.east)]
            parts.append(type(self)(part.time, part.lon + turn, part.lat, part.no2, part.sigma))
        return self.join(parts)


def usable_corners(lon: Doubles, lat: Doubles) -> tuple[Doubles, NDArray[np.bool_]]:
    """Longitudes that run on across 0 and 180, and which pixels are small convex shapes."""
    in_range = ((lon >= -180) & (lon <= 360) & (abs(lat) <= 90)).all(1)  # noqa: PLR2004
    first = (lon[:, :1] + 180) % 360 - 180
    lon = first + (lon - first + 180) % 360 - 180
    east, north = (np.roll(axis, -1, 1) - axis for axis in (lon, lat))
    side = np.hypot(east * np.cos(np.radians(lat)), north)
    small = ((side < _LARGEST_SIDE_DEGREES) & (abs(east) < _LARGEST_LONGITUDE_SPAN)).all(1)
    turn = east * np.roll(north, -1, 1) - north * np.roll(east, -1, 1)
    return lon, np.asarray(in_range & small & ((turn > 0).all(1) | (turn < 0).all(1)))
