"""The difference between two means of each zone, with a 95% interval.

The interval asks whether the level has changed by more than days vary. A block bootstrap gives
that variation, and the error of the fill is added to it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np
from arch.bootstrap import CircularBlockBootstrap
from scipy import ndimage, special

from pipeline.analyse.means import SIGMAS_95
from pipeline.analyse.zone_series import ZoneSeries
from pipeline.core.grid import Doubles

HIGHER, LOWER, NOT_SIGNIFICANT, TOO_FEW_DAYS = "higher", "lower", "not significant", "too few days"

# A difference is found this often where there is none.
BY_CHANCE = 0.05

_RESAMPLES = 2000
# With this, two means that are equal and have no error do not differ.
_LEAST_SIGMA = 1e-30
_FEWEST_BLOCKS = 2
# A block is this many times the root of the shorter side's length, and at least a week.
_BLOCK_FACTOR, _SHORTEST_BLOCK_DAYS = 1.3, 7
# Overlapping blocks give a variance this many degrees of freedom for each independent block.
_DEGREES_PER_BLOCK = 1.5
_HIGHEST_CORRELATION = 0.85


@dataclass(frozen=True)
class Differences:
    """Each array has a value for each zone, or NaN where the data cannot give one."""

    mean: ZoneSeries
    baseline: ZoneSeries
    percent: Doubles
    low_percent: Doubles
    high_percent: Doubles
    p_values: Doubles
    verdicts: list[str]

    @classmethod
    def between(
        cls, mean: ZoneSeries, baseline: ZoneSeries, timeline: Sequence[date] | None = None
    ) -> Self:
        """`timeline` puts the days of both in their order, if that is not the calendar's."""
        sides, a, b = (mean, baseline), mean.no2, baseline.no2
        timeline = timeline or sorted({*mean.days, *baseline.days})
        with np.errstate(divide="ignore", invalid="ignore"):
            km2 = _on_timeline(sides, [x.daily.km2 for x in sides], timeline)
            weights = km2 / km2.sum(1, keepdims=True)
            residuals = _on_timeline(sides, [x.daily.no2 - x.no2 for x in sides], timeline)
            covariance, degrees = _bootstrap(weights, residuals)
            errors = weights * _on_timeline(sides, [x.daily.fill_sigma for x in sides], timeline)
            covariance += _fill_covariance(errors, np.array([x.fill_sigma for x in sides]))

            sigma = np.sqrt((covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1]).clip(0))
            p_values = 2 * special.stdtr(degrees, -abs(a - b) / sigma.clip(_LEAST_SIGMA))
            low, high = _fieller(a, b, covariance * special.stdtrit(degrees, BY_CHANCE / 2) ** 2)
            ratio = np.where(b > SIGMAS_95 * np.nan_to_num(baseline.sigma), a / b, np.nan)
        verdicts = np.select(
            [np.isnan(p_values), p_values >= BY_CHANCE, a > b],
            [TOO_FEW_DAYS, NOT_SIGNIFICANT, HIGHER],
            LOWER,
        )
        percent, low, high = np.where(
            np.isnan(ratio), np.nan, 100 * (np.array([ratio, low, high]) - 1)
        )
        return cls(mean, baseline, percent, low, high, p_values, verdicts.tolist())


def _on_timeline(
    sides: Sequence[ZoneSeries], values: Sequence[Doubles], timeline: Sequence[date]
) -> Doubles:
    """Gives (sides, days, zones), with 0 on the days that are not in a side's mean."""
    position = {day: number for number, day in enumerate(timeline)}
    placed = np.zeros((len(sides), len(timeline), len(sides[0].names)))
    for target, series, own in zip(placed, sides, values, strict=True):
        target[[position[day] for day in series.days]] = np.nan_to_num(own)
    return placed


def _fieller(a: Doubles, b: Doubles, squared_margins: Doubles) -> tuple[Doubles, Doubles]:
    """Gives the ends of the interval of a / b. It has none if b could be zero."""
    (own, shared), (_, other) = squared_margins
    room, middle = np.where(b**2 > other, b**2 - other, np.nan), a * b - shared
    reach = np.sqrt((middle**2 - room * (a**2 - own)).clip(0))
    return (middle - reach) / room, (middle + reach) / room


def _bootstrap(weights: Doubles, residuals: Doubles) -> tuple[Doubles, Doubles]:
    """Gives the covariance of the two means, as (2, 2, zones), and its degrees of freedom.

    Blocks are drawn from one timeline, so the sides may be apart, overlap or alternate.
    """
    count = weights.shape[1]
    spans = (np.flatnonzero(each) for each in (weights > 0).any(2))
    shorter = min(int(np.ptp(each)) + 1 if len(each) else 0 for each in spans)
    block = max(round(_BLOCK_FACTOR * shorter**0.5), _SHORTEST_BLOCK_DAYS)

    bootstrap = CircularBlockBootstrap(block, np.arange(count), seed=0)
    draws = (bootstrap.update_indices() for _ in range(_RESAMPLES))
    counts = np.array([np.bincount(each, minlength=count) for each in draws], float)
    shifts = counts @ (terms := np.nan_to_num(weights * residuals))
    blocks = _independent_blocks(weights, block)
    blocks[blocks < _FEWEST_BLOCKS] = np.nan
    # Residuals about a series' own mean vary less than its days do, by one block's worth.
    shifts *= np.sqrt(blocks / (blocks - 1))[:, None]
    covariance = np.einsum("irz,jrz->ijz", shifts, shifts) / _RESAMPLES
    covariance /= _share_within_blocks(terms[0] - terms[1], block, shorter)

    variances = covariance[[0, 1], [0, 1]]
    welch = variances.sum(0) ** 2 / (variances**2 / (blocks - 1)).sum(0)
    # Sides that alternate share their blocks, which Welch's formula would count twice.
    in_all = _independent_blocks(weights.mean(0), block) - 1
    return covariance, _DEGREES_PER_BLOCK * np.fmin(welch, in_all)


def _fill_covariance(daily_errors: Doubles, sigmas: Doubles) -> Doubles:
    """The means share the errors of their common days, and the part that comes back every day."""
    if_independent = np.einsum("idz,jdz->ijz", daily_errors, daily_errors)
    recurring = np.sqrt((sigmas**2 - if_independent[[0, 1], [0, 1]]).clip(0))
    return np.asarray(if_independent + recurring * recurring[:, None])


def _independent_blocks(weights: Doubles, block: int) -> Doubles:
    """Counts the blocks that a mean rests on, however its days are spread along the timeline."""
    in_block = block * ndimage.uniform_filter1d(weights, block, axis=-2, mode="wrap")
    return np.asarray(block / np.square(in_block).sum(-2))


def _share_within_blocks(terms: Doubles, block: int, length: int) -> Doubles:
    """Blocks miss the likeness of days across their edges. This is the variance that they keep.

    It holds if the correlation of two days falls by the same factor with each day between them.
    """
    correlation = np.nan_to_num((terms[1:] * terms[:-1]).sum(0) / np.square(terms).sum(0))
    # This is Kendall's correction, since a short series understates the correlation.
    correlation += (1 + 3 * correlation) / max(length, 1)
    correlation = correlation.clip(0, _HIGHEST_CORRELATION)
    return np.asarray(
        1 - 2 * correlation * (1 - correlation**block) / (block * (1 - correlation**2))
    )
