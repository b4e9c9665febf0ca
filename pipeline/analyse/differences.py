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

from pipeline.analyse.zone_series import ZoneSeries
from pipeline.core.grid import Doubles

HIGHER, LOWER, NOT_SIGNIFICANT, TOO_FEW_DAYS = "higher", "lower", "not significant", "too few days"

# A difference is found this often where there is none.
BY_CHANCE = 0.05

_RESAMPLES = 2000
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
    verdicts: list[str]

    @classmethod
    def between(
        cls, mean: ZoneSeries, baseline: ZoneSeries, timeline: Sequence[date] | None = None
    ) -> Self:
        """`timeline` puts the days of both in their order, if that is not the calendar's."""
        timeline = timeline or sorted({*mean.days, *baseline.days})
        with np.errstate(divide="ignore", invalid="ignore"):
            covariance, degrees = _bootstrap((mean, baseline), timeline)
            covariance += _fill_covariance(mean, baseline)
            covariance *= special.stdtrit(degrees, 1 - BY_CHANCE / 2) ** 2
            (own, shared), (_, other) = covariance
            a, b = mean.no2, baseline.no2
            margin = np.sqrt((own + other - 2 * shared).clip(0))
            # This is Fieller's interval. It has no ends if the baseline could be zero.
            room = np.where((b > 0) & (b**2 > other), b**2 - other, np.nan)
            middle = a * b - shared
            reach = np.sqrt((middle**2 - room * (a**2 - own)).clip(0))
            ratios = (
                np.where(b > 0, a / b, np.nan),
                (middle - reach) / room,
                (middle + reach) / room,
            )
        verdicts = np.select(
            [np.isnan(margin), a - b > margin, b - a > margin],
            [TOO_FEW_DAYS, HIGHER, LOWER],
            NOT_SIGNIFICANT,
        )
        percent, low, high = (100 * (each - 1) for each in ratios)
        return cls(mean, baseline, percent, low, high, verdicts.tolist())


def _bootstrap(sides: Sequence[ZoneSeries], timeline: Sequence[date]) -> tuple[Doubles, Doubles]:
    """Gives the covariance of the two means, as (2, 2, zones), and its degrees of freedom.

    Blocks are drawn from one timeline, so the sides may be apart, overlap or alternate.
    """
    weights, residuals = np.zeros((2, 2, len(timeline), len(sides[0].names)))
    position = {day: number for number, day in enumerate(timeline)}
    for side, series in enumerate(sides):
        at, km2 = [position[day] for day in series.days], np.nan_to_num(series.daily.km2)
        weights[side, at] = km2 / km2.sum(0)
        residuals[side, at] = series.daily.no2 - series.no2
    spans = (np.flatnonzero(each) for each in (weights > 0).any(2))
    shorter = min(np.ptp(each) + 1 if len(each) else 0 for each in spans)
    block = max(round(_BLOCK_FACTOR * shorter**0.5), _SHORTEST_BLOCK_DAYS)

    bootstrap = CircularBlockBootstrap(block, np.arange(len(timeline)), seed=0)
    draws = (bootstrap.update_indices() for _ in range(_RESAMPLES))
    counts = np.array([np.bincount(each, minlength=len(timeline)) for each in draws], float)
    shifts = counts @ (terms := np.nan_to_num(weights * residuals))
    blocks = _independent_blocks(weights, block)
    blocks[blocks < _FEWEST_BLOCKS] = np.nan
    # Residuals about a series' own mean vary less than its days do, by one block's worth.
    shifts *= np.sqrt(blocks / (blocks - 1))[:, None]
    covariance = np.einsum("irz,jrz->ijz", shifts, shifts) / _RESAMPLES
    covariance /= _share_within_blocks(terms[0] - terms[1], block)

    variances = covariance[[0, 1], [0, 1]]
    welch = variances.sum(0) ** 2 / (variances**2 / (blocks - 1)).sum(0)
    # Sides that alternate share their blocks, which Welch's formula would count twice.
    in_all = _independent_blocks(weights.mean(0), block) - 1
    return covariance, _DEGREES_PER_BLOCK * np.fmin(welch, in_all)


def _fill_covariance(mean: ZoneSeries, baseline: ZoneSeries) -> Doubles:
    """The part of the fill's error that comes back every day is in both means."""
    variances, recurring = [], []
    for series in (mean, baseline):
        km2 = series.daily.km2
        if_independent = np.nansum((km2 * series.daily.fill_sigma) ** 2, 0) / np.nansum(km2, 0) ** 2
        variances.append(series.fill_sigma**2)
        recurring.append(np.sqrt((variances[-1] - if_independent).clip(0)))
    shared = recurring[0] * recurring[1]
    return np.array([[variances[0], shared], [shared, variances[1]]])


def _independent_blocks(weights: Doubles, block: int) -> Doubles:
    """Counts the blocks that a mean rests on, however its days are spread along the timeline."""
    in_block = block * ndimage.uniform_filter1d(weights, block, axis=-2, mode="wrap")
    return np.asarray(block / np.square(in_block).sum(-2))


def _share_within_blocks(terms: Doubles, block: int) -> Doubles:
    """Blocks miss the likeness of days across their edges. This is the variance that they keep.

    It holds if the correlation of two days falls by the same factor with each day between them.
    """
    correlation = np.nan_to_num((terms[1:] * terms[:-1]).sum(0) / np.square(terms).sum(0))
    correlation = correlation.clip(0, _HIGHEST_CORRELATION)
    return np.asarray(
        1 - 2 * correlation * (1 - correlation**block) / (block * (1 - correlation**2))
    )
