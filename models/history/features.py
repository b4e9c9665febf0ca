"""An interpolation of each day, and what the network is told in order to correct it.

Every channel is a ratio to the local spread, so a fill scales exactly with its measurements. None
says where on the Earth a cell is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from models.history.past import Past
from models.history.smoothing import blur, local_mean, map_mean
from models.windows import Box

ANOMALIES = 10
CHANNELS = 25

_CORRECTION_CELLS = (14, 4, 1.2)
# Anomalies grow with the level, so a spread is at least this share of it.
_LEAST_SPREAD_SHARE = 0.2


@dataclass(frozen=True)
class Features:
    """Maps in 1e15 molecules/cm2, and (days, channels, rows, columns) without a unit.

    `anomalies` are the first of the `channels`, before those were compressed.
    """

    interpolated: Tensor
    spread: Tensor
    anomalies: Tensor
    channels: Tensor

    @classmethod
    def of(cls, today: Tensor, past: Past) -> Self:
        measured, no2 = (~today.isnan()).float(), today.nan_to_num(0.0)
        usual = _Usual.of(no2, measured, past)
        level, spread = usual.levels[0], usual.spread
        anomaly = (no2 - level) * measured / spread
        corrections, densities, corrected = [], [], torch.zeros_like(anomaly)
        for cells in _CORRECTION_CELLS:
            densities.append(blur(measured, cells))
            corrections.append(blur(anomaly - corrected * measured, cells) / (densities[-1] + 0.1))
            corrected = corrected + corrections[-1]
        # The corrections grow with a cell's spread. This one is the same for town and country.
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
            anomaly - corrected * measured,
            contrasts[2] / spread,
        ]
        channels = torch.stack([*anomalies, *others], 1)
        return cls(level + spread * corrected, spread, channels[:, :ANOMALIES], _compress(channels))

    def within(self, box: Box) -> Self:
        return type(self)(*(getattr(self, x.name)[..., *box] for x in fields(self)))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(torch.cat([getattr(part, x.name) for part in parts]) for x in fields(cls)))


@dataclass(frozen=True)
class _Usual:
    """A cell's level and spread. Each leans on a smoother field where few days were clear.

    The smoothest include today, so they stand with no history at all. `levels` go from the cell's
    own to the region's.
    """

    levels: tuple[Tensor, ...]
    spread: Tensor
    wide_spread: Tensor
    own_spread: Tensor

    @classmethod
    def of(cls, no2: Tensor, measured: Tensor, past: Past) -> Self:
        total, days = past.total[:, 0], past.weight[:, 0]
        with_today = total + no2, days + measured
        region = local_mean(*with_today, 16, map_mean(*with_today), 0.01)
        district = local_mean(*with_today, 4, region, 0.1)
        nearby = local_mean(total, days, 1.2, district, 0.3)
        level = (total + 0.7 * nearby) / (days + 0.7)

        earlier = (past.square_total - 2 * level * total + days * level**2).clamp(min=0)
        squares = earlier + (no2 - level).square() * measured
        # The level was fitted to these days, which takes about one from their number.
        freedom = days**2 / (days + 1) + measured
        wide = local_mean(squares, freedom, 10, map_mean(squares, freedom), 0.01)
        variance = local_mean(squares, freedom, 1.2, wide, 1)
        return cls(
            (level, nearby, district, region),
            _spread(variance, level),
            _spread(wide, region),
            ((earlier + variance) / (days + 1)).sqrt(),
        )


def _spread(variance: Tensor, level: Tensor) -> Tensor:
    return (variance + (_LEAST_SPREAD_SHARE * level) ** 2 + 1e-10).sqrt()


def _compress(x: Tensor) -> Tensor:
    """3x / sqrt(1 + x^2 / 10), in few passes over memory."""
    return torch.addcmul(x.new_tensor(1 / 9), x, x, value=1 / 90).rsqrt_().mul_(x)
