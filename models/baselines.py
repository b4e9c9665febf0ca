"""Simple ways to fill gaps, against which the trained models are scored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy

from models.interface import Floats, Measurements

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

    def reduce_prior(self, rgb: Floats) -> Floats:
        return rgb[:0]

    def estimate(self, days: Measurements, _: Floats | None, /) -> tuple[Floats, Floats]:
        lead, first, no2 = self.history_days, days.empty_first_days, days.no2
        value = np.stack(
            [self._day(no2[max(x - lead, first) : x], no2[x]) for x in range(lead, len(no2))]
        )
        return value, np.full_like(value, np.nan)

    def _day(self, earlier: Floats, today: Floats) -> Floats:
        measured = np.isfinite(today)
        field = self._first_guess(earlier, float(today[measured].mean()) if measured.any() else 0)
        for scale in self.scales_cells:
            residual = np.where(measured, today - field, 0)
            field += _blur(residual, scale) / (_blur(measured.astype(np.float32), scale) + _DAMPING)
        return field

    def _first_guess(self, earlier: Floats, level: float) -> Floats:
        recency = np.exp(-np.arange(len(earlier), dtype=np.float32)[::-1] / _MEMORY_DAYS)
        measured = np.isfinite(earlier)
        total: Floats = np.tensordot(recency, np.where(measured, earlier, 0), 1)
        days: Floats = np.tensordot(recency, measured.astype(np.float32), 1)
        widest, least = self.scales_cells[0], np.float32(1e-3)
        smooth = (_blur(total, widest) + least * level) / (_blur(days, widest) + least)
        return np.asarray((total + _PULL_DAYS * smooth) / (days + _PULL_DAYS), np.float32)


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

    def reduce_prior(self, rgb: Floats) -> Floats:
        return rgb[:0]

    def estimate(self, days: Measurements, _: Floats | None, /) -> tuple[Floats, Floats]:
        value = np.stack([self.fill(day) if np.isfinite(day).any() else day for day in days.no2])
        return value, np.full_like(value, np.nan)
