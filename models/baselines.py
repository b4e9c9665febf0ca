"""Simple ways to fill gaps, against which the trained models are scored."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy

from models.interface import Floats, Measurements, Stream, Typical, WithoutMemory

_MEMORY_DAYS = 20
# A cell's mean of earlier days is pulled towards the smoothed mean with this many days' weight.
_PULL_DAYS = 0.5
_DAMPING = 0.1


@dataclass(frozen=True)
class Barnes:
    """`scales_cells` are the Gaussian widths of the successive corrections, widest first."""

    scales_cells: tuple[float, ...]
    history_days: int = 3 * _MEMORY_DAYS
    has_best = False
    margin_cells = None

    def reduce_prior(self, rgb: Floats) -> Floats:
        return rgb[:0]

    def start(self, shape: tuple[int, ...], _days: int, _prior: Floats | None, /) -> Stream:
        return _BarnesStream(self, np.zeros((2, *shape)), deque())


@dataclass
class _BarnesStream:
    """`sums` holds the total and the count of the measurements in `earlier`, weighted by age."""

    model: Barnes
    sums: np.ndarray
    earlier: deque[Floats]

    def remember(self, no2: Floats) -> None:
        self.earlier.append(no2)
        self.sums *= math.exp(-1 / _MEMORY_DAYS)
        self.sums += _total_and_count(no2)
        if len(self.earlier) > (days := self.model.history_days):
            self.sums -= math.exp(-days / _MEMORY_DAYS) * _total_and_count(self.earlier.popleft())

    def estimate(self, today: Measurements, _: Typical, /) -> tuple[Floats, Floats]:
        measured = np.isfinite(today.no2)
        (total, days), level = self.sums.astype(np.float32), today.no2[measured].mean()
        widest, least = self.model.scales_cells[0], np.float32(1e-3)
        smooth = (_blur(total, widest) + least * level) / (_blur(days, widest) + least)
        field = (total + _PULL_DAYS * smooth) / (days + _PULL_DAYS)
        for scale in self.model.scales_cells:
            residual = np.where(measured, today.no2 - field, 0)
            field += _blur(residual, scale) / (_blur(measured.astype(np.float32), scale) + _DAMPING)
        return field, np.full_like(field, np.nan)


def _total_and_count(no2: Floats) -> np.ndarray:
    measured = np.isfinite(no2)
    return np.stack([np.where(measured, no2, 0), measured], dtype=np.float64)


def _blur(field: Floats, scale_cells: float) -> Floats:
    down, across = (_gaussians(size, scale_cells) for size in field.shape)
    return np.asarray(down @ field.astype(np.float32) @ across.T, np.float32)


@lru_cache(maxsize=8)
def _gaussians(size: int, scale_cells: float) -> Floats:
    """The filter is a matrix, since multiplying is far quicker than a very wide convolution."""
    return np.asarray(
        scipy.ndimage.gaussian_filter1d(np.eye(size, dtype=np.float32), scale_cells, 0)
    )


@dataclass(frozen=True)
class DayByDay:
    """Makes a model of a function that fills the gaps of a single day."""

    fill: Callable[[Floats], Floats]
    history_days: int = 0
    has_best = False
    margin_cells = None

    def reduce_prior(self, rgb: Floats) -> Floats:
        return rgb[:0]

    def start(self, _shape: tuple[int, ...], _days: int, _prior: Floats | None, /) -> Stream:
        return WithoutMemory(lambda no2: (self.fill(no2), np.full_like(no2, np.nan)))
