"""Gives less weight to values far beyond all that was measured nearby in the days before.

The weight falls gradually, so that rounding cannot change a map. A plume that lasts counts in full
from its second day. Values are in 1e15 molecules/cm2.
"""

from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

COMPARED_DAYS = 10

_BLOCK_CELLS = 2
# A value counts in full up to this multiple of the highest before it, plus the margin.
_TIMES_HIGHEST, _MARGIN = 2.5, 20.0
# A whole day counts in full up to this multiple, in the sum over the ground that it measured.
_DAY_TIMES_HIGHEST = 2.0
# This stands in for the highest where nothing was measured nearby.
_ASSUMED_HIGHEST = 20.0
# A value this far past that limit, as a share of it, counts for nothing.
_FADE_SHARE = 0.5
_NOTHING = -1.0


def weigh(maps: Tensor, filled_days: int) -> tuple[Tensor, Tensor]:
    """Weighs each map after the first `COMPARED_DAYS` as history, and the last ones as today.

    Today, a value also counts if a neighbour bears it out, since a new plume reaches into gaps.
    """
    sizes = maps.abs().nan_to_num_(_NOTHING)
    blocks = _highest_nearby(sizes, _BLOCK_CELLS, _BLOCK_CELLS)
    highest = _highest_nearby(blocks[:-1].unfold(0, COMPARED_DAYS, 1).amax(-1), 3, 1)
    sizes, blocks = sizes[COMPARED_DAYS:], blocks[COMPARED_DAYS:]
    as_history = (sizes + 1).clamp_(max=1)
    as_today = as_history[-filled_days:].clone()
    as_history *= _weight_of_days(blocks, highest)
    highest = torch.where(highest == _NOTHING, _ASSUMED_HIGHEST, highest)
    # Few days have such a value, so only those are weighed cell by cell.
    for day in (blocks > _limit(highest)).flatten(1).any(1).nonzero()[:, 0].tolist():
        before = functional.interpolate(highest[day, None, None], scale_factor=_BLOCK_CELLS)
        before = before[0, 0, : sizes.shape[1], : sizes.shape[2]]
        as_history[day] *= _weight(sizes[day], _limit(before))
        if (from_end := day - len(sizes)) >= -filled_days:
            borne_out = torch.maximum(before, _highest_neighbour(sizes[day]))
            as_today[from_end] *= _weight(sizes[day], _limit(borne_out))
    return as_history, as_today


def _weight_of_days(blocks: Tensor, highest: Tensor) -> Tensor:
    """A day that is far too high all over, as with a wrong unit, is left out whole."""
    both = (blocks != _NOTHING) & (highest != _NOTHING)
    own, before = ((x * both).sum((1, 2), keepdim=True) for x in (blocks, highest))
    return _weight(own, _DAY_TIMES_HIGHEST * before + _MARGIN)


def _limit(highest: Tensor) -> Tensor:
    return _TIMES_HIGHEST * highest + _MARGIN


def _weight(sizes: Tensor, limit: Tensor) -> Tensor:
    return (1 - (sizes / limit - 1) / _FADE_SHARE).clamp(0, 1)


def _highest_nearby(sizes: Tensor, side: int, stride: int) -> Tensor:
    """This is several times quicker on a CPU than torch's own pooling."""
    before = (side - stride) // 2
    padded = functional.pad(sizes, (before, side - 1 - before) * 2, value=_NOTHING)
    rows, columns = sizes.shape[1:]
    down = reduce(torch.maximum, (padded[:, x : x + rows : stride] for x in range(side)))
    return reduce(torch.maximum, (down[..., x : x + columns : stride] for x in range(side)))


def _highest_neighbour(sizes: Tensor) -> Tensor:
    around = functional.pad(sizes, (1, 1, 1, 1)).unfold(0, 3, 1).unfold(1, 3, 1).flatten(2)
    return torch.maximum(around[..., :4].amax(-1), around[..., 5:].amax(-1))
