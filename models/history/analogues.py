"""Finds the earlier days that looked like today, and gives each cell its mean over those days.

A town's plume follows the wind. Where today shows part of a plume, the earlier days with the same
pattern show where the rest of it lies. Days are compared around the corners of square blocks, at
half resolution, and a small network turns each comparison into the earlier day's weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.history.features import HISTORY_DAYS, WEEK_DAYS, Features, Weighted, compress

# Each of these sets of weights gives two channels: a mean anomaly, and how many days are behind it.
ANALOGUES = 3

_POOL_CELLS = 2
_BLOCK_SIDE = 8
_BLOCK_AREA = _BLOCK_SIDE**2
# Days are compared under Gaussian windows of these widths.
_WINDOWS_BLOCKS = (0.7, 2.0)
_WINDOW_REACH_WIDTHS = 3.5
_CUES = 8 * len(_WINDOWS_BLOCKS) + 2
_HIDDEN = 24
# This many pooled cells of no correlation are added to each comparison, so that a few prove little.
_DOUBT_CELLS = 4


@dataclass(frozen=True)
class EarlierDays:
    """`blocks` is (places, block rows, block columns, maps, 3 x the block's pooled cells).

    Its thirds hold each pooled cell's measured share, and that times its mean and its mean squared.
    `ages_days[p, d, m]` is how long before day d map m was measured; below 1, it is unused.
    """

    blocks: Tensor
    ages_days: Tensor

    @classmethod
    def of(cls, maps: Weighted, ages_days: Tensor) -> Self:
        """The maps are those of one place."""
        sums = _pooled_sums(maps.total[None], maps.weight[None])
        return cls(torch.cat(sums, -1), ages_days[None])

    def within(self, days: slice, maps: slice) -> Self:
        return type(self)(self.blocks[..., maps, :], self.ages_days[:, days, maps])

    @classmethod
    def join(cls, places: Sequence[Self]) -> Self:
        most = max(place.ages_days.shape[-1] for place in places)
        padded = [(place, most - place.ages_days.shape[-1]) for place in places]
        return cls(
            torch.cat([functional.pad(x.blocks, (0, 0, 0, more)) for x, more in padded]),
            torch.cat([functional.pad(x.ages_days, (0, more)) for x, more in padded]),
        )


class Analogues(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(_CUES, _HIDDEN)
        # For each set, this gives the logarithm of a day's weight, and then a shift of its anomaly.
        self.out = nn.Linear(_HIDDEN, 2 * ANALOGUES)
        for parameter in (self.hidden.bias, *self.out.parameters()):
            nn.init.zeros_(parameter)
        # Older weights keep these values when they are loaded, so a seed must not change them.
        nn.init.normal_(self.hidden.weight, 0, _CUES**-0.5, torch.Generator().manual_seed(0))

    def forward(self, features: Features, earlier: EarlierDays) -> Features:
        """Adds the analogues to the features, whose days are those of each place in turn."""
        level, spread, anomaly, measured = (
            torch.unflatten(x, 0, earlier.ages_days.shape[:2])
            for x in (features.level, features.spread, features.anomaly, features.measured)
        )
        level, spread = _blocks(level, "replicate"), _blocks(spread, "replicate")
        sums = _compare(_pooled_sums(anomaly, measured), level, spread, earlier.blocks)
        ages = earlier.ages_days[:, None, None]
        cues, broad_anomaly = _cues(sums, ages)
        hidden = functional.silu(_along_first_axis(self.hidden, cues))
        logits, shifts = _along_first_axis(self.out, hidden).chunk(2)
        # Untrained, each set follows one of the correlations, which are the first cues.
        weights = (4 * (logits + cues[:ANALOGUES]) - 2).clamp(-12, 6).exp()
        weights = weights * ((ages > 0) & (ages <= HISTORY_DAYS))
        # A day's broad anomaly is taken away, or the edges of its clouds would show in the mean.
        shifted = weights * (shifts - broad_anomaly)
        days, total = _weighted_sums(weights, earlier.blocks[..., : 2 * _BLOCK_AREA])
        (shift,) = _weighted_sums(shifted, earlier.blocks[..., :_BLOCK_AREA])
        anomalies = (total - days * level[..., None, :]) / spread[..., None, :] + shift
        pooled = torch.cat([anomalies / (days + 1), days / (days + 1) - 0.5], -2)
        return replace(features, analogues=_maps(pooled, features.level.shape[1:]))


def _along_first_axis(layer: nn.Linear, x: Tensor) -> Tensor:
    return torch.addmm(layer.bias[:, None], layer.weight, x.flatten(1)).view(-1, *x.shape[1:])


def _compare(today: Sequence[Tensor], level: Tensor, spread: Tensor, earlier: Tensor) -> Tensor:
    """Gives eleven sums for each block and pair of days, as (..., sums, days, maps).

    With x for the earlier day's anomaly and y for today's, six are of 1, x, y, xx, xy and yy over
    the cells that both days measured. Two are of 1 and x over all of the earlier day's, and three
    of xx, xy and yy about the block's means. As x is value / spread - level / spread, all come from
    products of `earlier` with rows made of today.
    """
    seen, y, yy = today
    slope, offset = 1 / spread, -level / spread
    factors = (
        (seen, seen * offset, y, seen * offset**2, y * offset, yy, torch.ones_like(y), offset),
        (seen * slope, 2 * seen * offset * slope, y * slope, slope),
        (seen * slope**2,),
    )
    of_shares, of_totals, (of_squares,) = (
        (torch.cat(rows, -2) @ third.mT).chunk(len(rows), -2)
        for rows, third in zip(factors, earlier.chunk(3, -1), strict=True)
    )
    count, x, y, xx, xy, yy, own_count, own_x = of_shares
    x, xx, xy, own_x = map(torch.add, (x, xx + of_squares, xy, own_x), of_totals, strict=True)
    share = 1 / count.clamp(min=1e-3)
    centred = xx - x * x * share, xy - x * y * share, yy - y * y * share
    return torch.stack([count, x, y, xx, xy, yy, own_count, own_x, *centred], 3)


def _cues(sums: Tensor, ages_days: Tensor) -> tuple[Tensor, Tensor]:
    """Describes each pair of days around each corner, and gives the earlier one's mean anomaly.

    The cues are (cues, places, rows, columns, days, maps). For each window, one correlation is of
    the anomalies, and one of their departures from each block's mean.
    """
    correlations, others, means = [], [], []
    for width in _WINDOWS_BLOCKS:
        count, x, y, xx, xy, yy, own_count, own_x, *inner = _around_corners(sums, width).unbind(3)
        for earlier, both, today in (inner, (xx, xy, yy)):
            scale = ((earlier.abs() + _DOUBT_CELLS) * (today.abs() + _DOUBT_CELLS)).rsqrt()
            correlations.append(2 * both * scale)
        means.append(own_x / (own_count + 1))
        share = 1 / (count + _DOUBT_CELLS)
        others += [each.log1p() / 3 - 1 for each in (count, own_count)]
        others += [
            compress(each) / 3 for each in (x * share, y * share, inner[2] * share, means[-1])
        ]
    ages = ages_days.clamp(min=1)
    others += [x.expand_as(count) for x in (ages.log() / 2 - 1.5, (ages % WEEK_DAYS == 0).float())]
    return torch.stack([*correlations, *others]), means[0]


def _around_corners(blocks: Tensor, width: float) -> Tensor:
    places, rows, columns = blocks.shape[:3]
    down, across = (_window(size, width, blocks.device) for size in (rows, columns))
    by_row = (down @ blocks.view(places, rows, -1)).view(places * (rows + 1), columns, -1)
    return (across @ by_row).view(places, rows + 1, columns + 1, *blocks.shape[3:])


def _window(blocks: int, width: float, device: torch.device) -> Tensor:
    corners = torch.arange(blocks + 1, device=device)
    distances = (corners[:, None] - corners[:-1] - 0.5) / width
    return torch.exp(-0.5 * distances**2) * (distances.abs() < _WINDOW_REACH_WIDTHS)


def _weighted_sums(weights: Tensor, earlier: Tensor) -> tuple[Tensor, ...]:
    """Sums each part of `earlier` over the maps, with weights interpolated between corners."""
    after = (torch.arange(_BLOCK_SIDE, device=earlier.device) + 0.5) / _BLOCK_SIDE
    sides = (slice(None, -1), 1 - after), (slice(1, None), after)
    corners = list(product(sides, sides))
    weights = weights.movedim(0, -2)
    chosen = torch.stack([weights[:, rows, columns] for (rows, _), (columns, _) in corners], 3)
    sums = (chosen.flatten(3, 5) @ earlier).view(*chosen.shape[:-1], -1, _BLOCK_AREA)
    nearness = torch.stack([torch.outer(down, across) for (_, down), (_, across) in corners])
    return (sums * nearness.view(len(corners), 1, 1, 1, -1)).sum(3).unbind(-2)


def _pooled_sums(total: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    share, total = _blocks(weight), _blocks(total)
    return share, total, total.square() / share.clamp(min=1e-6)


def _blocks(maps: Tensor, padding: str = "constant") -> Tensor:
    """Pools (places, days, rows, columns) maps, as (places, block rows, columns, days, cells)."""
    side = _POOL_CELLS * _BLOCK_SIDE
    if maps.shape[2] % side or maps.shape[3] % side:
        maps = functional.pad(maps, (0, -maps.shape[3] % side, 0, -maps.shape[2] % side), padding)
    # These two additions are several times quicker than torch's average pooling.
    halved = maps[:, :, ::2] + maps[:, :, 1::2]
    pooled = (halved[..., ::2] + halved[..., 1::2]).div_(_POOL_CELLS**2)
    split = pooled.view(*maps.shape[:2], -1, _BLOCK_SIDE, maps.shape[3] // side, _BLOCK_SIDE)
    return split.permute(0, 2, 4, 1, 3, 5).flatten(4)


def _maps(blocks: Tensor, shape: torch.Size) -> Tensor:
    """Undoes `_blocks` for several channels, and gives (places x days, channels, rows, columns)."""
    split = torch.unflatten(blocks, -1, (_BLOCK_SIDE, _BLOCK_SIDE)).permute(0, 3, 4, 1, 5, 2, 6)
    rows, columns = (-(-size // _POOL_CELLS) for size in shape)
    pooled = split.flatten(5).flatten(3, 4).flatten(0, 1)[..., :rows, :columns]
    larger: Tensor = functional.interpolate(pooled, scale_factor=_POOL_CELLS, mode="bilinear")
    return larger[..., : shape[0], : shape[1]]
