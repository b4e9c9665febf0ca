"""Which parts of a map a convolutional network has to see.

Neighbouring damaged tiles are run as one window, with a margin as wide as the network's reach.
The result then equals a run over the whole map, so no tile edge can leave a seam.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import scipy
from numpy.typing import NDArray

from models import TILE_CELLS

Box = tuple[slice, slice]

# This bounds the memory that one window takes on a large grid.
_BLOCK_CELLS = 10 * TILE_CELLS


@dataclass(frozen=True)
class Window:
    core: Box
    with_margin: Box

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.with_margin
        return rows.stop - rows.start, columns.stop - columns.start

    @property
    def core_inside(self) -> Box:
        rows, columns = (
            slice(core.start - outer.start, core.stop - outer.start)
            for core, outer in zip(self.core, self.with_margin, strict=True)
        )
        return rows, columns


def damaged_windows(gaps: NDArray[np.bool_], margin_cells: int) -> Iterator[Window]:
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
