"""The features of the history model: an interpolation of each day, and the network's input.

The spread is the local standard deviation. Every channel is without a unit, most by division by the
spread, so a fill scales exactly with its measurements. None says where on the Earth a cell is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from models.history.memory import (
    BLOCK_CELLS,
    HISTORY_DAYS,
    MEMORIES_DAYS,
    WEEK_DAYS,
    WEEKDAY_MEMORY_DAYS,
)

# Smaller weights would bring denormal numbers, which a CPU is very slow on.
_LEAST_WEIGHT = 1e-4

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
    return _blur_down(_blur_down(maps, cells).mT, across_cells or cells).mT


def local_mean(
    total: Tensor, weight: Tensor, cells: float, fallback: Tensor | float, pull: Tensor | float
) -> Tensor:
    """Gives the weighted mean around each cell, in which `fallback` has the weight `pull`."""
    return (blur(total, cells) + pull * fallback) / (blur(weight, cells) + pull)


def map_mean(total: Tensor, weight: Tensor) -> Tensor:
    return total.sum((-2, -1), keepdim=True) / weight.sum((-2, -1), keepdim=True).clamp(min=1e-6)


def _blur_down(maps: Tensor, cells: float) -> Tensor:
    """Each 16 rows become channels, since a convolution of one channel is many times slower."""
    rows, columns = maps.shape[-2:]
    if spare := -rows % BLOCK_CELLS:
        return _blur_down(functional.pad(maps, (0, 0, 0, spare)), cells)[..., :rows, :]
    kernel = maps.new_tensor(_gaussian_kernel(cells))
    blocks = maps.reshape(-1, rows // BLOCK_CELLS, BLOCK_CELLS, columns).transpose(1, 2)
    blurred = functional.conv2d(blocks, kernel, padding=(kernel.shape[2] // 2, 0))
    return blurred.transpose(1, 2).reshape(maps.shape)


@cache
def _gaussian_kernel(cells: float) -> NDArray[np.float64]:
    reach = math.ceil(cells * math.sqrt(-2 * math.log(_LEAST_WEIGHT)) / BLOCK_CELLS)
    target, source, block = np.ogrid[:BLOCK_CELLS, :BLOCK_CELLS, -reach : reach + 1]
    weights = np.exp(-0.5 * ((block * BLOCK_CELLS + source - target) / cells) ** 2)[..., None]
    return np.asarray(weights * (weights >= _LEAST_WEIGHT) / (cells * math.sqrt(2 * math.pi)))


@dataclass(frozen=True)
class Weighted:
    """Holds maps with 0 in their gaps, and each value's weight, which is 0 or 1."""

    value: Tensor
    weight: Tensor

    @classmethod
    def of(cls, maps: Tensor) -> Self:
        value = maps.nan_to_num(0.0)
        return cls(value, torch.eq(value, maps, out=torch.empty_like(maps)))


@dataclass(frozen=True)
class Past:
    """Holds weighted sums of earlier days, as (days, time scales, rows, columns).

    The time scales are those of `MEMORIES_DAYS`, then yesterday alone, then the same weekday.
    `square_total` is for the longest time scale only.
    """

    total: Tensor
    weight: Tensor
    square_total: Tensor

    @classmethod
    def of(cls, maps: Weighted, ages_days: Tensor) -> Self:
        """`ages_days[d, m]` is how long before day d map m was measured; below 1, it is unused."""
        waited = (ages_days - 1).clamp(min=0)
        same_weekday = torch.exp(-waited / WEEKDAY_MEMORY_DAYS) * (ages_days % WEEK_DAYS == 0)
        fading = [torch.exp(-waited / memory) for memory in MEMORIES_DAYS]
        in_window = (ages_days > 0) & (ages_days <= HISTORY_DAYS)
        weights = torch.stack([*fading, waited == 0, same_weekday], 1) * in_window[:, None]
        return cls(
            torch.tensordot(weights, maps.value, 1),
            torch.tensordot(weights, maps.weight, 1),
            torch.tensordot(weights[:, 0], maps.value.square(), 1),
        )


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
        cls,
        today: Tensor,
        past: Past,
        trust: Tensor | None = None,
        quality: Tensor | None = None,
        typical: Tensor | None = None,
    ) -> Self:
        """`quality` is today's sigma and weight, as (days, 2, rows, columns).

        `typical` is the level and the spread to assume far from any measurement. Without it, they
        are means over the maps that are given.
        """
        measured, no2 = (~today.isnan()).float() if trust is None else trust, _known(today, 0)
        usual = _Usual.of(no2, measured, past, typical)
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
        # One map at a time stays in the processor's cache.
        channels = torch.stack([compress(x) for x in (*anomalies, *others)], 1)
        return cls(
            interpolated=level + spread * corrected,
            level=level,
            spread=spread,
            anomalies=torch.stack(anomalies, 1),
            channels=channels,
            measured=measured,
            anomaly=anomaly,
            residual=residual,
            quality=channels[:, :0] if quality is None else _describe(quality, measured, spread),
            analogues=channels[:, :0],
            unseen=(-past.weight[:, 0] / _SEEN_DAYS - densities[1] / _SEEN_SHARE).exp(),
        )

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
    def of(cls, no2: Tensor, measured: Tensor, past: Past, typical: Tensor | None) -> Self:
        total, days = past.total[:, 0], past.weight[:, 0]
        with_today = total + no2 * measured, days + measured
        far_level = map_mean(*with_today) if typical is None else typical[0]
        region = local_mean(*with_today, 16, far_level, 0.01)
        district = local_mean(*with_today, 4, region, 0.1)
        nearby = local_mean(total, days, 1.2, district, 0.3)
        level = (total + 0.7 * nearby) / (days + 0.7)

        earlier = (past.square_total - 2 * level * total + days * level**2).clamp(min=0)
        squares = earlier + (no2 - level).square() * measured
        # The mean was fitted to these days, which costs about one degree of freedom.
        freedom = days**2 / (days + 1) + measured
        far_variance = map_mean(squares, freedom) if typical is None else typical[1].square()
        wide = local_mean(squares, freedom, 10, far_variance, 0.01)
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
    ratio = _known(sigma / spread, 1).clamp(0.1, 10.0).log()
    channels = torch.ones_like(ratio), ratio, _known(weight, 1).clamp(0, 3) - 1
    return torch.stack(channels, 1) * (measured * (sigma > 0))[:, None]


def _known(maps: Tensor, otherwise: float) -> Tensor:
    return torch.where(maps.isnan(), otherwise, maps)


def _spread(variance: Tensor, level: Tensor) -> Tensor:
    # The exporter would drop so small a number if it were added.
    return (variance + (_LEAST_SPREAD_SHARE * level) ** 2).clamp(min=1e-10).sqrt()


def compress(x: Tensor) -> Tensor:
    """Computes 3x / sqrt(1 + x^2 / 10), which is never beyond 9.5."""
    return x / (x * x * (1 / 90) + 1 / 9).sqrt()
