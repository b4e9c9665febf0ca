"""Gives less weight to values far beyond all that was measured nearby in the days before.

The weight falls gradually, so that rounding cannot change a map. A plume that lasts counts in full
from its second day. Values are in 1e15 molecules/cm2.
"""

import torch
from torch import Tensor
from torch.nn import functional

COMPARED_DAYS = 10

# So many maps stay in a processor's cache.
_DAYS_AT_ONCE = 8
# A value counts in full up to this multiple of the highest before it, plus the margin.
_TIMES_HIGHEST, _MARGIN = 2.5, 20.0
# No plume lasts at such a level, so wild values cannot bear each other out.
_HIGHEST_LIMIT = 200.0
# A whole day counts in full up to this multiple, in the sum over the ground that it measured.
_DAY_TIMES_HIGHEST = 2.0
# This stands in for the highest where nothing was measured nearby.
_ASSUMED_HIGHEST = 20.0
# A value this far past that limit, as a share of it, counts for nothing.
_FADE_SHARE = 0.5
_NOTHING = -1.0


def weigh(maps: Tensor, filled_days: int) -> tuple[Tensor, Tensor] | None:
    """Weighs each map after the first `COMPARED_DAYS` as history, and the last ones as today.

    Today, a value also counts if a neighbour bears it out, since a new plume reaches into gaps.
    The usual answer is None, which means that every value counts in full.
    """
    blocks = torch.cat([_highest_in_blocks(each) for each in torch.split(maps, _DAYS_AT_ONCE)])
    highest = _highest_around(blocks[:-1].unfold(0, COMPARED_DAYS, 1).amax(-1))
    maps, blocks = maps[COMPARED_DAYS:], blocks[COMPARED_DAYS:]
    of_days = _weight_of_days(blocks, highest)
    highest = torch.where(highest == _NOTHING, _ASSUMED_HIGHEST, highest)
    wild_days = (blocks > _limit(highest)).flatten(1).any(1).nonzero()[:, 0].tolist()
    if not wild_days and of_days.min() == 1:
        return None
    measured = (~maps.isnan()).float()
    as_history, as_today = measured * of_days, measured[-filled_days:]
    for day in wild_days:
        sizes = maps[day].abs().nan_to_num_(0)
        before = functional.interpolate(highest[day, None, None], scale_factor=2)
        before = before[0, 0, : sizes.shape[0], : sizes.shape[1]]
        as_history[day] *= _weight(sizes, _limit(before))
        if (from_end := day - len(maps)) >= -filled_days:
            borne_out = torch.maximum(before, _highest_neighbour(sizes))
            as_today[from_end] *= _weight(sizes, _limit(borne_out))
    return as_history, as_today


def _weight_of_days(blocks: Tensor, highest: Tensor) -> Tensor:
    """A day that is far too high all over, as with a wrong unit, is left out whole."""
    both = (blocks != _NOTHING) & (highest != _NOTHING)
    own, before = ((x * both).sum((1, 2), keepdim=True) for x in (blocks, highest))
    return _weight(own, _DAY_TIMES_HIGHEST * before + _MARGIN)


def _limit(highest: Tensor) -> Tensor:
    return (_TIMES_HIGHEST * highest + _MARGIN).clamp(max=_HIGHEST_LIMIT)


def _weight(sizes: Tensor, limit: Tensor) -> Tensor:
    return (1 - (sizes / limit - 1) / _FADE_SHARE).clamp(0, 1)


def _highest_in_blocks(maps: Tensor) -> Tensor:
    """Gives the highest size in each 2 x 2 cells, several times quicker than torch's pooling."""
    sizes = maps.abs().nan_to_num_(_NOTHING)
    if sizes.shape[1] % 2 or sizes.shape[2] % 2:
        sizes = functional.pad(
            sizes, (0, sizes.shape[2] % 2, 0, sizes.shape[1] % 2), value=_NOTHING
        )
    down = torch.maximum(sizes[:, ::2], sizes[:, 1::2])
    return torch.maximum(down[..., ::2], down[..., 1::2])


def _highest_around(blocks: Tensor) -> Tensor:
    padded = functional.pad(blocks, (1, 1, 1, 1), value=_NOTHING)
    down = padded[:, :-2].maximum(padded[:, 1:-1]).maximum(padded[:, 2:])
    return down[..., :-2].maximum(down[..., 1:-1]).maximum(down[..., 2:])


def _highest_neighbour(sizes: Tensor) -> Tensor:
    around = functional.pad(sizes, (1, 1, 1, 1)).unfold(0, 3, 1).unfold(1, 3, 1).flatten(2)
    return torch.maximum(around[..., :4].amax(-1), around[..., 5:].amax(-1))
