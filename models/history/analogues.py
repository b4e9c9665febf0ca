"""Finds the earlier days that looked like today, and gives each cell its mean over those days.

A town's plume follows the wind. Where today shows part of a plume, the earlier days with the same
pattern show where the rest of it lies. Days are compared around the corners of square blocks, at
half resolution, and a small network turns each comparison into the earlier day's weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from models.history.features import Features, Weighted, compress
from models.history.memory import (
    BLOCK_CELLS,
    BLOCK_SIDE,
    HISTORY_DAYS,
    POOL_CELLS,
    WEEK_DAYS,
    in_blocks,
    pooled_sums,
)

# Each of these sets of weights gives two channels: a mean anomaly, and how many days are behind it.
ANALOGUES = 3

# Days are compared under Gaussian windows of these widths.
_WINDOWS_BLOCKS = (0.7, 2.0)
_WINDOW_REACH_WIDTHS = 3.5
_CUES = 8 * len(_WINDOWS_BLOCKS) + 2
_HIDDEN = 24
# This many pooled cells of no correlation are added to each comparison, so that a few prove little.
_DOUBT_CELLS = 4


@dataclass(frozen=True)
class EarlierDays:
    """The first three are the `pooled_sums` of the maps.

    `ages_days[p, d, m]` is how long before day d map m was measured; below 1, it is unused.
    """

    shares: Tensor
    totals: Tensor
    squares: Tensor
    ages_days: Tensor

    @classmethod
    def of(cls, maps: Weighted, ages_days: Tensor) -> Self:
        """The maps are those of one place."""
        return cls(
            *pooled_sums(_whole(maps.value[None]), _whole(maps.weight[None])), ages_days[None]
        )

    @classmethod
    def join(cls, places: Sequence[Self]) -> Self:
        most = max(place.ages_days.shape[-1] for place in places)
        padded = [(place, most - place.ages_days.shape[-1]) for place in places]
        shares, totals, squares = (
            torch.cat([functional.pad(getattr(x, name), (0, 0, 0, more)) for x, more in padded])
            for name in ("shares", "totals", "squares")
        )
        ages = torch.cat([functional.pad(x.ages_days, (0, more)) for x, more in padded])
        return cls(shares, totals, squares, ages)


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
        level, spread = (in_blocks(_whole(x, "replicate")) for x in (level, spread))
        sums = _compare(pooled_sums(_whole(anomaly), _whole(measured)), level, spread, earlier)
        ages = earlier.ages_days[:, None, None]
        cues, broad_anomaly = _cues(sums, ages)
        hidden = functional.silu(_along_first_axis(self.hidden, cues))
        logits, shifts = _along_first_axis(self.out, hidden).chunk(2)
        # Untrained, each set follows one of the correlations, which are the first cues.
        weights = (4 * (logits + cues[:ANALOGUES]) - 2).clamp(-12, 6).exp()
        weights = weights * ((ages > 0) & (ages <= HISTORY_DAYS))
        # A day's broad anomaly is taken away, or the edges of its clouds would show in the mean.
        shift = _weighted_sum(_at_corners(weights * (shifts - broad_anomaly)), earlier.shares)
        corners = _at_corners(weights)
        days, total = (_weighted_sum(corners, x) for x in (earlier.shares, earlier.totals))
        anomalies = (total - days * level[..., None, :]) / spread[..., None, :] + shift
        pooled = torch.cat([anomalies / (days + 1), days / (days + 1) - 0.5], -2)
        return replace(features, analogues=_maps(pooled, features.level.shape[1:]))


def _along_first_axis(layer: nn.Linear, x: Tensor) -> Tensor:
    return torch.addmm(layer.bias[:, None], layer.weight, x.flatten(1)).view(-1, *x.shape[1:])


def _compare(
    today: Sequence[Tensor], level: Tensor, spread: Tensor, earlier: EarlierDays
) -> Tensor:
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
        (torch.cat(rows, -2) @ pooled.mT).chunk(len(rows), -2)
        for rows, pooled in zip(
            factors, (earlier.shares, earlier.totals, earlier.squares), strict=True
        )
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


def _at_corners(weights: Tensor) -> Tensor:
    """Gives each block's corner weights, as (places, rows, columns, 4, days, sets, maps)."""
    weights, sides = weights.movedim(0, -2), (slice(None, -1), slice(1, None))
    return torch.stack([weights[:, rows, columns] for rows, columns in product(sides, sides)], 3)


def _weighted_sum(corners: Tensor, earlier: Tensor) -> Tensor:
    """Sums `earlier` over the maps, with weights interpolated between corners."""
    after = (np.arange(BLOCK_SIDE) + 0.5) / BLOCK_SIDE
    nearness = np.array([np.outer(*x) for x in product((1 - after, after), repeat=2)])
    sums = (corners.flatten(3, 5) @ earlier).view(*corners.shape[:-1], BLOCK_SIDE**2)
    return (sums * sums.new_tensor(nearness.reshape(len(nearness), 1, 1, -1))).sum(3)


def _whole(maps: Tensor, padding: str = "constant") -> Tensor:
    """Widens (places, days, rows, columns) maps to whole blocks."""
    spare = (0, -maps.shape[3] % BLOCK_CELLS, 0, -maps.shape[2] % BLOCK_CELLS)
    return functional.pad(maps, spare, padding) if any(spare) else maps


def _maps(blocks: Tensor, shape: torch.Size) -> Tensor:
    """Undoes `in_blocks` for several channels, giving (places x days, channels, rows, columns)."""
    split = torch.unflatten(blocks, -1, (BLOCK_SIDE, BLOCK_SIDE)).permute(0, 3, 4, 1, 5, 2, 6)
    rows, columns = ((size + POOL_CELLS - 1) // POOL_CELLS for size in shape)
    pooled = split.flatten(5).flatten(3, 4).flatten(0, 1)[..., :rows, :columns]
    larger: Tensor = functional.interpolate(pooled, scale_factor=POOL_CELLS, mode="bilinear")
    return larger[..., : shape[0], : shape[1]]
