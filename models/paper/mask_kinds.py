"""Sorts tiles' gaps into kinds, by their shape alone, and measures them."""

from enum import IntEnum
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse

from models import TILE_CELLS

Masks = NDArray[np.bool_]

# A tile outside this range has too little to hide, or leaves too little to fill from.
_DAMAGED_SHARES = (0.05, 0.95)
# Gaps are scattered if most of their cells lie in patches smaller than this.
_CLOUD_CELLS = 256
_ANGLES = 36
_SHORTEST_EDGE_CELLS = 48
_EDGE_WIDTH_CELLS = 3
_GAP_SHARE_ALONG_EDGE = 0.97
_GAP_SHARE_BESIDE_EDGE = 0.5


class MaskKind(IntEnum):
    CLOUD = 0
    SWATH_EDGE = 1
    SCATTERED = 2

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


def are_damaged(masks: Masks) -> NDArray[np.bool_]:
    share = masks.mean((1, 2))
    return np.asarray((share >= _DAMAGED_SHARES[0]) & (share <= _DAMAGED_SHARES[1]))


def kinds_of(masks: Masks) -> NDArray[np.int64]:
    scattered = np.array([_patch_sizes(mask)[1] < _CLOUD_CELLS for mask in masks], bool)
    return np.select(
        [_has_straight_edge(masks), scattered], [MaskKind.SWATH_EDGE, MaskKind.SCATTERED]
    )


def describe(masks: Masks) -> dict[str, float | list[float]]:
    """Gives the quartiles of each measure over the masks."""
    patches, patch_cells = np.transpose([_patch_sizes(mask) for mask in masks])
    measures = {"gap_share": masks.mean((1, 2)), "patches": patches, "patch_cells": patch_cells}
    return {"count": len(masks)} | {
        name: np.quantile(values, (0.25, 0.5, 0.75)).round(2).tolist()
        for name, values in measures.items()
    }


def _patch_sizes(mask: Masks) -> tuple[int, int]:
    """Returns the number of patches, and the size of the one that holds the median gap cell."""
    labels, count = ndimage.label(mask)
    sizes = np.sort(np.bincount(labels[mask], minlength=1))
    return count, int(sizes[np.searchsorted(sizes.cumsum(), sizes.sum() / 2)])


def _has_straight_edge(masks: Masks) -> NDArray[np.bool_]:
    """An edge is a long line of gaps beside a line that is largely measured."""
    cells = masks.reshape(len(masks), TILE_CELLS**2).T.astype(np.float32, order="C")
    one, other = (lines @ cells for lines in _neighbouring_lines())
    missing = np.maximum(one, other) >= _GAP_SHARE_ALONG_EDGE
    return np.asarray((missing & (np.minimum(one, other) <= _GAP_SHARE_BESIDE_EDGE)).any(0))


@cache
def _neighbouring_lines() -> tuple[sparse.csr_array, sparse.csr_array]:
    """The two (lines, cells) matrices average a tile along long lines and their neighbours."""
    y, x = np.indices((TILE_CELLS, TILE_CELLS)).reshape(2, -1) - TILE_CELLS // 2
    number = np.arange(_ANGLES)[:, None]
    angle = number * np.pi / _ANGLES
    line = (x * np.cos(angle) + y * np.sin(angle)).round().astype(int) + TILE_CELLS * (
        2 * number + 1
    )
    cell = np.broadcast_to(np.arange(len(x)), line.shape)
    lengths = np.bincount(line.ravel())
    means = sparse.csr_array(
        (1 / lengths[line.ravel()], (line.ravel(), cell.ravel())), dtype=np.float32
    )
    long = lengths >= _SHORTEST_EDGE_CELLS
    first = np.flatnonzero(long[:-_EDGE_WIDTH_CELLS] & long[_EDGE_WIDTH_CELLS:])
    return means[first], means[first + _EDGE_WIDTH_CELLS]
