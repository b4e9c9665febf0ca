"""A day's footprints onto the grid, each pixel counted once."""

from collections.abc import Sequence

import numpy as np

from models.interface import Measurements
from pipeline.grid import Doubles, Grid
from pipeline.regrid.means import means, terms
from pipeline.regrid.overlap import overlap_sums
from pipeline.sources.footprints import Footprints

# Two products hold the same pixel if it was read at the same time, to half a readout, and at
# the same place, to more than any reprocessing moves it. No file name is needed to tell.
_SAME_TIME = np.timedelta64(93, "ms")
_SAME_PLACE_RADIANS = 0.02


def without_repeats(best_first: Sequence[Footprints]) -> list[Footprints]:
    """Drop the pixels that a better product has too, even if that one rejects them."""
    kept: list[Footprints] = []
    for candidate in best_first:
        rivals = [better for better in kept if _same_period(better, candidate)]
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


def _same_period(one: Footprints, other: Footprints) -> bool:
    return bool(
        len(one)
        and len(other)
        and one.time.min() <= other.time.max() + _SAME_TIME
        and other.time.min() <= one.time.max() + _SAME_TIME
    )


def _identities(footprints: Footprints) -> Doubles:
    lon, lat = (np.radians(axis.mean(1)) for axis in (footprints.lon, footprints.lat))
    place = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], 1)
    time = (footprints.time - np.datetime64(0, "ms")) / _SAME_TIME
    return np.column_stack([time, place / _SAME_PLACE_RADIANS])
