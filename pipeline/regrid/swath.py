"""Regrids a day's footprints, counting each pixel once."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from models.interface import Measurements
from pipeline.core import days
from pipeline.core.grid import Doubles, Grid, Indices
from pipeline.home.inputs import Input, Provenance
from pipeline.read.granule import Footprints, blocks
from pipeline.regrid.overlap import TERMS, OverlapSums, means, terms

# Two products hold the same pixel if they name one detector, their times agree to half a readout
# or half an orbit's scanline, and their places to more than any reprocessing moves a pixel.
_SAME_READOUT, _SAME_SCANLINE = np.timedelta64(93, "ms"), np.timedelta64(400, "ms")
_SAME_PLACE_RADIANS = 0.02


def regrid_granules(
    day: date, footprints: Mapping[Input, Footprints], grid: Grid
) -> tuple[Measurements, Provenance]:
    if not footprints:
        return Measurements.empty(grid.shape), Provenance()
    best_first = sorted(footprints, key=lambda x: (x.orbit or 0, x.precedence), reverse=True)
    parts: list[Footprints] = []
    for orbit, rivals in groupby(best_first, lambda each: each.orbit):
        whole = (footprints[each] for each in rivals)
        of_day = [each[each.day == np.datetime64(day)] for each in whole]
        parts += without_repeats(of_day, _SAME_READOUT if orbit is None else _SAME_SCANLINE)
    givers: set[tuple[str | None, str | None]] = set()
    for granule, part in zip(best_first, parts, strict=True):
        if (giver := (granule.satellite, granule.processor)) not in givers and any(
            len(part[some].touching(grid)) for some in blocks(len(part))
        ):
            givers.add(giver)
    cells, times = _regrid_with_times(Footprints.join(parts), grid)
    return cells, Provenance(
        tuple(sorted({satellite for satellite, _ in givers if satellite})),
        tuple(sorted({processor for _, processor in givers if processor})),
        _mean_time(day, np.concatenate(times)) if times else None,
    )


def _mean_time(day: date, times: NDArray[np.datetime64]) -> datetime:
    seconds = (times - np.datetime64(day)) / np.timedelta64(1, "s")
    return days.midnight(day) + timedelta(seconds=int(seconds.mean()))


def without_repeats(
    best_first: Sequence[Footprints], same_time: np.timedelta64 = _SAME_READOUT
) -> list[Footprints]:
    """Drops the pixels that a better product has too, even if that one rejects them."""
    kept: list[Footprints] = []
    spans = [
        (x.time.min() - same_time, x.time.max() + same_time) if len(x) else None for x in best_first
    ]
    for candidate, own in zip(best_first, spans, strict=True):
        rest = candidate
        for better, other in zip(kept, spans, strict=False):
            if own and other and own[0] <= other[1] and other[0] <= own[1]:
                rest = rest[~_is_in(rest, better, same_time)]
        kept.append(rest)
    return kept


def regrid_footprints(footprints: Footprints, grid: Grid) -> Measurements:
    return _regrid_with_times(footprints, grid)[0]


def _regrid_with_times(
    footprints: Footprints, grid: Grid
) -> tuple[Measurements, list[NDArray[np.datetime64]]]:
    """Also gives the times of the pixels that were used, block by block."""
    sums, times = OverlapSums(TERMS, grid.shape), []
    for part in blocks(len(footprints)):
        if len(used := footprints[part].touching(grid)):
            x, y = grid.to_cells(used.lon, used.lat.astype(np.float64))
            sums.add(x, y, terms(used.no2, used.sigma, 1.0))
            times.append(used.time)
    return means(sums.maps()), times


def _is_in(pixels: Footprints, better: Footprints, same_time: np.timedelta64) -> NDArray[np.bool_]:
    found = np.zeros(len(pixels), bool)
    if not len(pixels) or not len(better):
        return found
    start, end = better.time.min() - same_time, better.time.max() + same_time
    if not (ours := np.flatnonzero((pixels.time >= start) & (pixels.time <= end))).size:
        return found
    # Each detector gets a stretch of one time axis, so that a single search finds the pairs.
    first, stretch = better.detector.min(), 2 * (end - start)
    own, other = (x.time + (x.detector - first) * stretch for x in (pixels, better))
    order = np.argsort(other)
    theirs = order[np.searchsorted(other[order], own[ours] - same_time).clip(0, len(order) - 1)]
    apart = abs(_places(pixels, ours) - _places(better, theirs)).max(0)
    found[ours] = (abs(other[theirs] - own[ours]) <= same_time) & (apart < _SAME_PLACE_RADIANS)
    return found


def _places(footprints: Footprints, chosen: Indices) -> Doubles:
    lon, lat = (np.radians(axis[chosen, 0]) for axis in (footprints.lon, footprints.lat))
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
