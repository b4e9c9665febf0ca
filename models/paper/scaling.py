"""Puts a day's map on the network's scale.

The paper scales each tile to 0..1, which steps at every tile edge. Here the level and the spread
are smooth fields, taken from the day's own measurements over about a tile's width.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_FINEST_BLOCK_CELLS = 16
# A block that is measured on this share of its cells counts as much as the wider mean around it.
_PULL = 0.02
# A few cells say nothing of a day's spread, so sparse days fall back on a typical one.
_TYPICAL_SPREAD_PER_LEVEL = 0.5
_LEAST_TYPICAL_SPREAD = 0.3


@dataclass(frozen=True)
class Scaled:
    """Tensors of shape (days, 1, rows, columns); level and spread are in 1e15 molecules/cm2."""

    anomaly: Tensor
    gaps: Tensor
    level: Tensor
    spread: Tensor

    def network_input(self, reduced_prior: Tensor) -> Tensor:
        return torch.cat([self.anomaly, self.gaps, reduced_prior.expand_as(self.gaps)], 1)

    def restore(self, value: Tensor, log_sigma: Tensor) -> tuple[Tensor, Tensor]:
        return self.level + self.spread * value, self.spread * log_sigma.exp()


def scale(no2: Tensor) -> Scaled:
    measured = no2.isfinite().float()
    values = no2.nan_to_num(0.0)
    mean = values.sum((2, 3), keepdim=True) / measured.sum((2, 3), keepdim=True).clamp(min=1)
    level = _smooth_mean(values, measured, mean)
    deviation = (values - level) * measured
    typical = (_TYPICAL_SPREAD_PER_LEVEL * mean).clamp(min=_LEAST_TYPICAL_SPREAD)
    spread = _smooth_mean(deviation.abs(), measured, typical)
    return Scaled(deviation / spread, 1 - measured, level, spread)


def _smooth_mean(values: Tensor, measured: Tensor, fallback: Tensor) -> Tensor:
    """Local means of the measured cells, leaning on ever wider ones where few are measured."""
    pyramid = [_pool(torch.cat([values, measured], 1), _FINEST_BLOCK_CELLS)]
    while max(pyramid[-1].shape[2:]) > 1:
        pyramid.append(_pool(pyramid[-1], 2))
    mean = fallback
    for blocks in reversed(pyramid):
        total, share = _blur(blocks).chunk(2, 1)
        mean = (total + _PULL * _enlarge(mean, 2, blocks)) / (share + _PULL)
    return _enlarge(mean, _FINEST_BLOCK_CELLS, values)


def _pool(maps: Tensor, size: int) -> Tensor:
    rows, columns = maps.shape[2:]
    return functional.avg_pool2d(functional.pad(maps, (0, -columns % size, 0, -rows % size)), size)


def _blur(maps: Tensor) -> Tensor:
    padded = functional.pad(maps, (1, 1, 1, 1), mode="replicate")
    return functional.avg_pool2d(functional.avg_pool2d(padded, 2, 1), 2, 1)


def _enlarge(maps: Tensor, factor: int, like: Tensor) -> Tensor:
    larger: Tensor = functional.interpolate(maps, scale_factor=factor, mode="bilinear")
    return larger[..., : like.shape[2], : like.shape[3]]
