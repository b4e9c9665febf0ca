"""Gives less weight to values far beyond all that was measured nearby in the days before.

The weight falls gradually, so that rounding cannot change a map. A plume that lasts counts in full
from its second day. Values are in 1e15 molecules/cm2.
"""

from collections import deque

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from models.interface import Floats

COMPARED_DAYS = 10

# A value counts in full up to this multiple of the highest before it, plus the margin.
_TIMES_HIGHEST, _MARGIN = 2.5, 20.0
# No plume lasts at such a level, so wild values cannot bear each other out.
_HIGHEST_LIMIT = 200.0
# A whole region counts in full up to this multiple, in the sum over the ground that was measured.
_REGION_TIMES_HIGHEST = 2.0
# A region is a patch of 8 x 8 blocks, with the three patches on each side of it.
_PATCH_BLOCKS, _REGION_REACH_PATCHES = 8, 3
# This stands in for the highest where nothing was measured nearby.
_ASSUMED_HIGHEST = 20.0
# A value this far past that limit, as a share of it, counts for nothing.
_FADE_SHARE = 0.5
_NOTHING = np.float32(-1)


class RecentHighs:
    """Keeps the highest size in each block of 2 x 2 cells, for the last `COMPARED_DAYS`.

    A map's sides must be multiples of 16. A weight is the number 1 if all values count in full.
    """

    def __init__(self, shape: tuple[int, ...], is_local: bool) -> None:
        # Older weights take the whole map for one region.
        self._reach = _REGION_REACH_PATCHES if is_local else max(shape)
        self._highest = np.full([size // 2 for size in shape], _NOTHING)
        self._days = deque[Floats](maxlen=COMPARED_DAYS)

    def weigh_today(self, no2: Floats) -> Floats | float:
        """A value also counts if a neighbour bears it out, since a new plume reaches into gaps."""
        if (before := self._highest_if_passed(_highest_in_blocks(no2))) is None:
            return 1
        sizes = np.nan_to_num(abs(no2))
        return _weight(sizes, _limit(np.maximum(before, _highest_neighbour(sizes))))

    def remember(self, no2: Floats) -> Floats | float:
        """Gives the day's weight as history."""
        blocks = _highest_in_blocks(no2)
        weight = _weight_of_regions(blocks, self._highest, self._reach)
        if (before := self._highest_if_passed(blocks)) is not None:
            weight = weight * _weight(np.nan_to_num(abs(no2)), _limit(before))
        self._days.append(_highest_around(blocks))
        self._highest = np.maximum.reduce(self._days)
        return weight

    def _highest_if_passed(self, blocks: Floats) -> Floats | None:
        """Gives the highest before each cell, but only if some value is beyond its limit."""
        if blocks.max() <= _MARGIN:
            return None
        highest = np.where(self._highest == _NOTHING, _ASSUMED_HIGHEST, self._highest)
        return _enlarged(highest, 2) if (blocks > _limit(highest)).any() else None


def _weight_of_regions(blocks: Floats, highest: Floats, reach: int) -> Floats | float:
    """A region that is far too high all over, as with a wrong unit, is left out whole."""
    both = np.stack([blocks, highest]) * (np.minimum(blocks, highest) != _NOTHING)
    for _ in range(2):
        patches = both.reshape(2, -1, _PATCH_BLOCKS, both.shape[2]).sum(2)
        numbers = np.arange(patches.shape[1])
        both = ((abs(numbers[:, None] - numbers) <= reach) @ patches).mT
    weight = _weight(both[0], _REGION_TIMES_HIGHEST * both[1] + _MARGIN)
    return 1 if weight.min() == 1 else _enlarged(weight, 2 * _PATCH_BLOCKS)


def _limit(highest: Floats) -> Floats:
    return np.minimum(_TIMES_HIGHEST * highest + _MARGIN, _HIGHEST_LIMIT)


def _weight(sizes: Floats, limit: Floats) -> Floats:
    return np.asarray((1 - (sizes / limit - 1) / _FADE_SHARE).clip(0, 1))


def _enlarged(coarse: Floats, times: int) -> Floats:
    return coarse.repeat(times, 0).repeat(times, 1)


def _highest_in_blocks(no2: Floats) -> Floats:
    sizes = np.fmax(abs(no2), _NOTHING)
    down = np.maximum(sizes[::2], sizes[1::2])
    return np.asarray(np.maximum(down[:, ::2], down[:, 1::2]))


def _highest_around(blocks: Floats) -> Floats:
    result = blocks.copy()
    for along in (result, result.T):
        pairs = np.maximum(along[1:], along[:-1])
        along[1:] = pairs
        np.maximum(along[:-1], pairs, out=along[:-1])
    return result


def _highest_neighbour(sizes: Floats) -> Floats:
    around = sliding_window_view(np.pad(sizes, 1), sizes.shape)
    return np.maximum.reduce([around[at] for at in np.ndindex(3, 3) if at != (1, 1)])
