"""Which parts of a map a model sees at once.

Each window has a margin as wide as the model's reach, so that no edge can leave a seam.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, cast

import numpy as np
import scipy
from numpy.typing import NDArray

from models import TILE_CELLS

Box = tuple[slice, slice]

# This bounds the memory that one window takes on a large grid.
_BLOCK_CELLS = 10 * TILE_CELLS
# A grid up to this size is filled whole, since margins would cost more time than they save memory.
_LARGEST_WHOLE_CELLS = 600_000
_LARGEST_CORE_SIDE = 12 * TILE_CELLS


@dataclass(frozen=True)
class Window:
    core: Box
    with_margin: Box

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.with_margin
        return rows.stop - rows.start, columns.stop - columns.start

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def core_inside(self) -> Box:
        rows, columns = (
            slice(core.start - outer.start, core.stop - outer.start)
            for core, outer in zip(self.core, self.with_margin, strict=True)
        )
        return rows, columns

    def cut[Array: NDArray[Any] | None](self, whole: Array) -> Array:
        """Cuts the window, margin included, out of the last two axes."""
        return cast("Array", None if whole is None else whole[..., *self.with_margin])


def tiles(shape: tuple[int, ...], margin_cells: int | None) -> list[Window]:
    if margin_cells is None or math.prod(shape) <= _LARGEST_WHOLE_CELLS:
        whole = slice(0, shape[0]), slice(0, shape[1])
        return [Window(whole, whole)]
    return divide(shape, _LARGEST_CORE_SIDE, margin_cells)


def divide(shape: tuple[int, ...], largest_side: int, margin_cells: int) -> list[Window]:
    """The parts are of about equal size, and end at the edges of the Zarr store's chunks."""
    return [
        Window((rows[0], columns[0]), (rows[1], columns[1]))
        for rows, columns in product(*(_parts(size, largest_side, margin_cells) for size in shape))
    ]


def _parts(size: int, largest_side: int, margin_cells: int) -> list[tuple[slice, slice]]:
    chunks = math.ceil(size / TILE_CELLS)
    step = math.ceil(chunks / math.ceil(size / largest_side))
    parts = (slice(first, first + step) for first in range(0, chunks, step))
    return [(_cells(x, 0, 0, size), _cells(x, 0, margin_cells, size)) for x in parts]


def damaged_windows(gaps: NDArray[np.bool_], margin_cells: int) -> Iterator[Window]:
    """Neighbouring tiles that have gaps make one window."""
    height, width = gaps.shape
    for top, left in product(range(0, height, _BLOCK_CELLS), range(0, width, _BLOCK_CELLS)):
        damaged = _damaged_tiles(gaps[top : top + _BLOCK_CELLS, left : left + _BLOCK_CELLS])
        groups, _ = scipy.ndimage.label(damaged, np.ones((3, 3)))
        for rows, columns in scipy.ndimage.find_objects(groups):
            core, with_margin = (
                (_cells(rows, top, margin, height), _cells(columns, left, margin, width))
                for margin in (0, margin_cells)
            )
            yield Window(core, with_margin)


def _damaged_tiles(gaps: NDArray[np.bool_]) -> NDArray[np.bool_]:
    for axis, size in enumerate(gaps.shape):
        gaps = np.logical_or.reduceat(gaps, np.arange(0, size, TILE_CELLS), axis)
    return gaps


def _cells(tiles: slice, offset: int, margin: int, limit: int) -> slice:
    start, stop = offset + tiles.start * TILE_CELLS, offset + tiles.stop * TILE_CELLS
    return slice(max(start - margin, 0), min(stop + margin, limit))
