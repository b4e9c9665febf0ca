"""Regrids a gridded file's cells. On the same grid, values pass through unchanged."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray
from pyproj import Transformer
from scipy import sparse

from models.interface import Measurements
from pipeline.core.errors import BadInputError
from pipeline.core.grid import CRS, TURNS_DEGREES, Doubles, Grid
from pipeline.read.axes import SAME_EDGE_CELLS, Axes
from pipeline.read.formats import refusing_damage
from pipeline.read.gridded import Gridded
from pipeline.regrid.overlap import means, overlap_sums, terms

LARGEST_USED_CELLS = 25_000_000
LARGEST_PROJECTED_CELLS = 10_000_000
# A file's cell no larger than this share of a grid cell leaks little into the neighbouring one.
_FINE_CELLS = 0.5


@dataclass(frozen=True)
class _Mapping:
    """Holds the window of the file that reaches the grid, and how to sum its layers by overlap."""

    rows: slice
    columns: slice
    sums: Callable[[Doubles], Doubles]
    # One of the file's cells reaches into at most this many rows and columns of the grid.
    reach: tuple[int, int]
    # These are the height and width of the file's largest cell, in cells of the grid.
    size: tuple[float, float]


class RegriddedFile:
    def __init__(self, source: Gridded, grid: Grid) -> None:
        self.source = source
        self.steps_by_day = source.steps_by_day
        self._grid = grid
        with refusing_damage():
            map_cells = _separable if source.axes.projection is None else _projected
            self._mapping = map_cells(source.axes, grid)

    @property
    def source_cells(self) -> tuple[int, int]:
        """Two cells this many rows and columns apart can still share a cell of the file."""
        rows, columns = (
            reach - 1 if size > _FINE_CELLS else 0
            for reach, size in zip(self._mapping.reach, self._mapping.size, strict=True)
        )
        return rows, columns

    @cached_property
    def coverage(self) -> Doubles:
        """Gives the share of each cell of the grid that the file spans, gaps included."""
        rows, columns = self._mapping.rows, self._mapping.columns
        whole = np.ones((1, rows.stop - rows.start, columns.stop - columns.start))
        return np.asarray(self._mapping.sums(whole)[0])

    def steps(self, day: date) -> list[tuple[datetime, Doubles]]:
        """Gives the time and the overlap sums of each of the day's steps."""
        return [(self.source.times[x], self._sums(x)) for x in self.steps_by_day.get(day, ())]

    def read(self, day: date) -> Measurements:
        """Several time steps in one day are averaged."""
        if day not in self.steps_by_day:
            return Measurements.empty(self._grid.shape)
        return means(reduce(np.add, [sums for _, sums in self.steps(day)]))

    def _sums(self, step: int) -> Doubles:
        with refusing_damage():
            cells = self.source.read(step, self._mapping.rows, self._mapping.columns)
        return self._mapping.sums(terms(cells.no2, cells.sigma, cells.weight))


def _separable(axes: Axes, grid: Grid) -> _Mapping:
    x, y = grid.to_cells(axes.x.edges, axes.y.edges)
    down = _interval_overlaps(y, grid.rows)
    west, same, east = (
        _interval_overlaps(x + turn / grid.lon_step, grid.columns) for turn in TURNS_DEGREES
    )
    across = west + same + east
    rows, columns = (_used(np.asarray(each.sum(0)) > 0, grid) for each in (down, across))
    if (cells := (rows.stop - rows.start) * (columns.stop - columns.start)) > LARGEST_USED_CELLS:
        raise BadInputError(
            f"{cells} of its cells lie on the grid; the limit is {LARGEST_USED_CELLS}"
        )
    down, across = down[:, rows], across[:, columns]
    is_same_grid = all(
        x.shape[0] == x.shape[1] == x.nnz and (x.diagonal() == 1).all() for x in (down, across)
    )
    return _Mapping(
        rows,
        columns,
        lambda layers: (
            layers if is_same_grid else np.stack([(across @ (down @ x).T).T for x in layers])
        ),
        reach=(int((down > 0).sum(0).max()), int((across > 0).sum(0).max())),
        size=(down.sum(0).max(), across.sum(0).max()),
    )


def _interval_overlaps(edges: Doubles, cells: int) -> sparse.csr_array:
    """Gives the length that each pair shares along one axis, as (cells, source cells)."""
    tolerance = SAME_EDGE_CELLS * min(np.diff(edges).min(), 1)
    edges = np.where(abs(edges - edges.round()) <= tolerance, edges.round(), edges)
    cuts = np.union1d(edges, np.arange(cells + 1))
    cuts = cuts[(cuts >= max(edges[0], 0)) & (cuts <= min(edges[-1], cells))]
    pairs = cuts[:-1].astype(int), np.searchsorted(edges, cuts[:-1], "right") - 1
    return sparse.csr_array((np.diff(cuts), pairs), (cells, len(edges) - 1))


def _projected(axes: Axes, grid: Grid) -> _Mapping:
    if len(axes.x.order) * len(axes.y.order) > LARGEST_PROJECTED_CELLS:
        raise BadInputError(
            f"it is projected and has over {LARGEST_PROJECTED_CELLS} cells; crop it"
        )
    to_degrees = Transformer.from_crs(axes.projection, CRS, always_xy=True)
    lon, lat = to_degrees.transform(*np.meshgrid(axes.x.edges, axes.y.edges))
    middle = (grid.west + grid.east) / 2
    with np.errstate(invalid="ignore"):
        corners = grid.to_cells(middle + (lon - middle + 180) % 360 - 180, lat)
        x, y = (np.stack([a[:-1, :-1], a[:-1, 1:], a[1:, 1:], a[1:, :-1]], 2) for a in corners)
        reaches = (x.max(2) > 0) & (x.min(2) < grid.columns) & (y.max(2) > 0)
        # A cell as wide as half the globe lies across the far side.
        reaches &= (y.min(2) < grid.rows) & (np.ptp(x, 2) < 180 / grid.lon_step)
    rows, columns = _used(reaches.any(1), grid), _used(reaches.any(0), grid)
    x, y, inside = x[reaches], y[reaches], reaches[rows, columns]
    height, width = np.ptp(y, 1).max(), np.ptp(x, 1).max()
    return _Mapping(
        rows,
        columns,
        lambda layers: overlap_sums(x, y, layers[:, inside], grid.shape),
        reach=(math.ceil(height) + 1, math.ceil(width) + 1),
        size=(height, width),
    )


def _used(flags: NDArray[np.bool_], grid: Grid) -> slice:
    (indices,) = flags.nonzero()
    if not len(indices):
        raise BadInputError(
            f"it lies outside the grid ({grid}); `no2fill init --grid-like FILE` makes a new "
            "home on a file's own grid"
        )
    return slice(indices[0], indices[-1] + 1)
