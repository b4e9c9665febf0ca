"""Regrids a day's footprints, counting each pixel once."""

from collections.abc import Sequence

import numpy as np

from models.interface import Measurements
from pipeline.core.grid import Doubles, Grid
from pipeline.read.granule import Footprints
from pipeline.regrid.overlap import means, overlap_sums, terms

# Two products hold the same pixel if their times agree to half a readout, and their places to more
# than any reprocessing moves a pixel. So no file name is needed to tell.
_SAME_TIME_MILLISECONDS = 93
_SAME_PLACE_RADIANS = 0.02


def without_repeats(best_first: Sequence[Footprints]) -> list[Footprints]:
    """Drop the pixels that a better product has too, even if that one rejects them."""
    kept: list[Footprints] = []
    periods = [_period(each) for each in best_first]
    for candidate, (start, end) in zip(best_first, periods, strict=True):
        rivals = [
            better
            for better, (first, last) in zip(kept, periods, strict=False)
            if len(better) and first <= end and start <= last
        ]
        if rivals:
            from scipy.spatial import KDTree  # noqa: PLC0415

            tree = KDTree(_identities(Footprints.join(rivals)))
            distance, _ = tree.query(_identities(candidate), p=np.inf, distance_upper_bound=1)
        kept.append(candidate[np.isinf(distance)] if rivals else candidate)
    return kept


def regrid_footprints(footprints: Footprints, grid: Grid) -> Measurements:
    used = footprints[np.isfinite(footprints.no2)].touching(grid)
    x, y = grid.to_cells(used.lon, used.lat)
    return means(overlap_sums(x, y, terms(used.no2, used.sigma, 1.0), grid.shape))


def _period(footprints: Footprints) -> tuple[float, float]:
    ticks = _ticks(footprints)
    return ticks.min(initial=np.inf) - 1, ticks.max(initial=-np.inf) + 1


def _ticks(footprints: Footprints) -> Doubles:
    return np.asarray(
        footprints.time.astype("datetime64[ms]").view(np.int64) / _SAME_TIME_MILLISECONDS
    )


def _identities(footprints: Footprints) -> Doubles:
    lon, lat = (np.radians(axis.mean(1)) for axis in (footprints.lon, footprints.lat))
    place = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], 1)
    return np.column_stack([_ticks(footprints), place / _SAME_PLACE_RADIANS])
