"""The features of the history model: an interpolation of each day, and the network's input.

The spread is the local standard deviation. Every channel is without a unit, most by division by the
spread, so a fill scales exactly with its measurements. None says where on the Earth a cell is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor

from models.windows import Box

# Smaller weights would bring denormal numbers, which a CPU is very slow on.
_LEAST_WEIGHT = 1e-4
_BLOCK_CELLS = 48

HISTORY_DAYS = 90

# The time scale of the first guess comes first.
_MEMORIES_DAYS = (40, 10, 2.5)
_WEEKDAY_MEMORY_DAYS = 60
WEEK_DAYS = 7

ANOMALIES = 10
CHANNELS = 25
QUALITY_CHANNELS = 3

_CORRECTION_CELLS = (14, 4, 1.2)
# Anomalies grow with a cell's mean, so its standard deviation is at least this share of the mean.
_LEAST_SPREAD_SHARE = 0.2
# A town shows itself in about this many clear days, or if this share around it is clear today.
_SEEN_DAYS, _SEEN_SHARE = 2, 0.125


def blur(maps: Tensor, cells: float, across_cells: float | None = None) -> Tensor:
    """Applies a Gaussian filter over the last two axes, with zeros beyond the edges."""
    return _blur_along(_blur_along(maps, -2, cells), -1, across_cells or cells)


def local_mean(
    total: Tensor, weight: Tensor, cells: float, fallback: Tensor | float, pull: Tensor | float
) -> Tensor:
    """Gives the weighted mean around each cell, in which `fallback` has the weight `pull`."""
    return (blur(total, cells) + pull * fallback) / (blur(weight, cells) + pull)


def map_mean(total: Tensor, weight: Tensor) -> Tensor:
    return total.sum((-2, -1), keepdim=True) / weight.sum((-2, -1), keepdim=True).clamp(min=1e-6)


def _blur_along(maps: Tensor, axis: int, cells: float) -> Tensor:
    """A product with a matrix is far quicker than a wide convolution, while the matrix is small."""
    size, reach = maps.shape[axis], math.ceil(cells * math.sqrt(-2 * math.log(_LEAST_WEIGHT)))
    blocks = []
    for start in range(0, size, _BLOCK_CELLS):
        stop = min(start + _BLOCK_CELLS, size)
        first, last = max(start - reach, 0), min(stop + reach, size)
        part = maps.narrow(axis, first, last - first)
        weights = _gaussians(last - first, cells, maps.device)[start - first : stop - first]
        blocks.append(part @ weights.T if axis == -1 else weights @ part)
    return torch.cat(blocks, axis) if blocks[1:] else blocks[0]


@lru_cache(maxsize=64)
def _gaussians(size: int, cells: float, device: torch.device) -> Tensor:
    # Training could not use a tensor that was first made while filling.
    with torch.inference_mode(False):
        places = torch.arange(size, device=device)
        weights = torch.exp(-0.5 * ((places[:, None] - places) / cells) ** 2)
        return weights * (weights >= _LEAST_WEIGHT) / (cells * math.sqrt(2 * math.pi))


@dataclass(frozen=True)
class Weighted:
    """Holds maps with 0 in their gaps, each value's weight from 0 to 1, and the two multiplied."""

    value: Tensor
    weight: Tensor
    total: Tensor

    @classmethod
    def of(cls, maps: Tensor, trust: Tensor | None = None) -> Self:
        """Without `trust`, all measurements count in full."""
        value = maps.nan_to_num(0.0)
        if trust is None:
            return cls(value, torch.eq(value, maps, out=torch.empty_like(maps)), value)
        return cls(value, trust, value * trust)


@dataclass(frozen=True)
class Past:
    """Holds weighted sums of earlier days, as (days, time scales, rows, columns).

    The time scales are those of `_MEMORIES_DAYS`, then yesterday alone, then the same weekday.
    `square_total` is for the longest time scale only.
    """

    total: Tensor
    weight: Tensor
    square_total: Tensor

    @classmethod
    def of(cls, maps: Weighted, ages_days: Tensor) -> Self:
        """`ages_days[d, m]` is how long before day d map m was measured; below 1, it is unused."""
        waited = (ages_days - 1).clamp(min=0)
        same_weekday = torch.exp(-waited / _WEEKDAY_MEMORY_DAYS) * (ages_days % WEEK_DAYS == 0)
        fading = [torch.exp(-waited / memory) for memory in _MEMORIES_DAYS]
        in_window = (ages_days > 0) & (ages_days <= HISTORY_DAYS)
        weights = torch.stack([*fading, waited == 0, same_weekday], 1) * in_window[:, None]
        return cls(
            torch.tensordot(weights, maps.total, 1),
            torch.tensordot(weights, maps.weight, 1),
            torch.tensordot(weights[:, 0], maps.value * maps.total, 1),
        )

    def __getitem__(self, days: slice) -> Self:
        return type(self)(self.total[days], self.weight[days], self.square_total[days])


@dataclass(frozen=True)
class Features:
    """The first three are in 1e15 molecules/cm2, and the others have no unit.

    `channels` is (days, channels, rows, columns). `anomalies` are its first ones, uncompressed.
    `residual` is how far a measurement lies from the interpolation. `quality` has the channels
    that describe each measurement's sigma and weight, and none if no sigma is stated.
    `analogues` has no channels until the network adds them. `unseen` is 1 where nothing was
    measured in the cell before or near it today, and falls toward 0 as either grows.
    """

    interpolated: Tensor
    level: Tensor
    spread: Tensor
    anomalies: Tensor
    channels: Tensor
    measured: Tensor
    anomaly: Tensor
    residual: Tensor
    quality: Tensor
    analogues: Tensor
    unseen: Tensor

    @classmethod
    def of(
        cls, today: Tensor, past: Past, trust: Tensor | None = None, quality: Tensor | None = None
    ) -> Self:
        """`quality` is today's sigma and weight, as (days, 2, rows, columns)."""
        measured, no2 = (~today.isnan()).float() if trust is None else trust, today.nan_to_num(0.0)
        usual = _Usual.of(no2, measured, past)
        level, spread = usual.levels[0], usual.spread
        anomaly = (no2 - level) * measured / spread
        corrections, densities, corrected = [], [], torch.zeros_like(anomaly)
        for cells in _CORRECTION_CELLS:
            densities.append(blur(measured, cells))
            corrections.append(blur(anomaly - corrected * measured, cells) / (densities[-1] + 0.1))
            corrected = corrected + corrections[-1]
        # Those corrections scale with the spread. This one is the same for town and country.
        additive = local_mean(
            anomaly / spread, measured / spread**2, 6, 0, 0.1 / usual.wide_spread**2
        )
        days = past.weight[:, 1:]
        recent = (past.total[:, 1:] - days * level[:, None]) / (days + 0.3)
        contrasts = [x - y for x, y in zip(usual.levels, usual.levels[1:], strict=False)]
        in_units = [additive, *recent.unbind(1), *contrasts[:2]]
        anomalies = [*corrections, *(x / spread for x in in_units)]
        shares = [measured, *(x.sqrt() for x in densities), *(days / (days + 1)).unbind(1)]
        others = [
            *(x - 0.35 for x in shares),
            past.weight[:, 0].log1p() / 2 - 0.9,
            level / spread / 2 - 0.9,
            (spread / usual.wide_spread).log(),
            usual.own_spread / spread - 1,
            anomaly,
            residual := anomaly - corrected * measured,
            contrasts[2] / spread,
        ]
        channels = torch.stack([*anomalies, *others], 1)
        return cls(
            interpolated=level + spread * corrected,
            level=level,
            spread=spread,
            anomalies=channels[:, :ANOMALIES],
            channels=compress(channels),
            measured=measured,
            anomaly=anomaly,
            residual=residual,
            quality=channels[:, :0] if quality is None else _describe(quality, measured, spread),
            analogues=channels[:, :0],
            unseen=(-past.weight[:, 0] / _SEEN_DAYS - densities[1] / _SEEN_SHARE).exp(),
        )

    def within(self, box: Box) -> Self:
        return type(self)(*(getattr(self, x.name)[..., *box] for x in fields(self)))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(torch.cat([getattr(part, x.name) for part in parts]) for x in fields(cls)))


@dataclass(frozen=True)
class _Usual:
    """Holds each cell's mean and standard deviation, smoothed more where few days were clear.

    `levels` are the means, from the cell's own to the region's. The smoothest include today, so
    they exist even with no history.
    """

    levels: tuple[Tensor, ...]
    spread: Tensor
    wide_spread: Tensor
    own_spread: Tensor

    @classmethod
    def of(cls, no2: Tensor, measured: Tensor, past: Past) -> Self:
        total, days = past.total[:, 0], past.weight[:, 0]
        with_today = total + no2 * measured, days + measured
        region = local_mean(*with_today, 16, map_mean(*with_today), 0.01)
        district = local_mean(*with_today, 4, region, 0.1)
        nearby = local_mean(total, days, 1.2, district, 0.3)
        level = (total + 0.7 * nearby) / (days + 0.7)

        earlier = (past.square_total - 2 * level * total + days * level**2).clamp(min=0)
        squares = earlier + (no2 - level).square() * measured
        # The mean was fitted to these days, which costs about one degree of freedom.
        freedom = days**2 / (days + 1) + measured
        wide = local_mean(squares, freedom, 10, map_mean(squares, freedom), 0.01)
        variance = local_mean(squares, freedom, 1.2, wide, 1)
        return cls(
            (level, nearby, district, region),
            _spread(variance, level),
            _spread(wide, region),
            ((earlier + variance) / (days + 1)).sqrt(),
        )


def _describe(quality: Tensor, measured: Tensor, spread: Tensor) -> Tensor:
    """A cell with no stated sigma gets only zeros, since its weight may be a mere default."""
    sigma, weight = quality.unbind(1)
    ratio = (sigma / spread).nan_to_num(1.0).clamp(0.1, 10).log()
    channels = torch.ones_like(ratio), ratio, weight.nan_to_num(1.0).clamp(0, 3) - 1
    return torch.stack(channels, 1) * (measured * (sigma > 0))[:, None]


def _spread(variance: Tensor, level: Tensor) -> Tensor:
    return (variance + (_LEAST_SPREAD_SHARE * level) ** 2 + 1e-10).sqrt()


def compress(x: Tensor) -> Tensor:
    """Computes 3x / sqrt(1 + x^2 / 10) in few passes over memory."""
    factor = torch.addcmul(x.new_tensor(1 / 9), x, x, value=1 / 90).rsqrt_()
    return factor * x if x.requires_grad else factor.mul_(x)
