"""Finds the gaps that a gridded file marks without declaring how, and judges its other values."""

import math
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pipeline.core.errors import BadInputError
from pipeline.core.grid import Doubles
from pipeline.core.settings import Quantity
from pipeline.core.units import HIGHEST_MOLECULES_CM2, LOWEST_MOLECULES_CM2

_USUAL_MARKERS = (-999, -9999, -99999, 9999, 99999, 65535, 32767, -32767, -32768)
# These are markers too, but in a file of scaled values they can also be measurements.
_LIKELY_MARKERS = (-1, -9, -99, 99, 255, 999, *_USUAL_MARKERS)
_HUGE_MARKER = 1e29
_FLOAT32_PRECISION = 1e-6
_PLAUSIBLE_TYPICAL_MOLECULES_CM2 = (1e12, 1e17)
# Noise gives values below this now and then, but not over a whole patch of the map.
_RARELY_BELOW_MOLECULES_CM2 = -1e16
# A marker such as -1 or 255 is nearer to zero than this, where real values hardly ever fall.
_NEAR_ZERO_MOLECULES_CM2 = 1e8
_SUSPECT_SHARE = 0.05
_CELLS_TO_JUDGE = 20
# The stratosphere adds a column in this range to every cell, however clean.
_STRATOSPHERE_MOLECULES_CM2 = (1.8e15, 6.5e15)
_CLEAN_TOTAL_MOLECULES_CM2 = 0.7e15
_MOST_CONTRAST_OF_TOTAL = 1.5

type ZeroMeaning = Literal["measurements", "gaps", "unclear"]
# A step between stored values is judged as a share of the map's median value.
_FINEST_STEP = 1e-5
_COARSE_STEP = 0.05
_WIDE_PATCH_CELLS = 11
# Zeros are oddly common if there are this many for each value that lies one step from zero.
_ODDLY_COMMON = 8
# The most clumping that real zeros are allowed, by what else is known of them. These were set on a
# year of TROPOMI over five regions, as it is and with its gaps written as 0.
_MOST_CLUMPING = {"no other gap marker": 1, "wide patch": 1.5, "oddly common": 3, "ordinary": 10}


@dataclass(frozen=True)
class Packing:
    """Says how a band's numbers are stored."""

    dtype: np.dtype[Any]
    scale: float
    offset: float
    no_data: float | None

    @property
    def declares_gaps(self) -> bool:
        """NaN does not count: some writers declare it for every float, used or not."""
        return self.no_data is not None and not np.isnan(self.no_data)

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def stored(self, values: Doubles) -> Doubles:
        """Takes unpacked values back to the numbers that the file holds."""
        stored = (values - self.offset) / self.scale if self.is_scaled else values
        return stored.round() if self.is_integer else stored

    def without_markers(self, values: Doubles, given_marker: float | None) -> Doubles:
        """Takes unpacked values, and looks for markers among the stored ones."""
        stored, markers = self.stored(values), list(_USUAL_MARKERS)
        if self.is_integer:
            # A packed -999 can be a measurement, and is one if gaps have another mark.
            limits = np.iinfo(self.dtype)
            extremes = [limits.min, limits.min + 1] if limits.min else [limits.max]
            markers = [] if self.declares_gaps else markers + extremes
        gaps = np.isin(stored, np.array(markers, float)) | (abs(stored) > _HUGE_MARKER)
        if given_marker is not None:
            gaps |= np.isclose(stored, given_marker, rtol=_FLOAT32_PRECISION, atol=0)
        return np.where(gaps, np.nan, values)

    def scale_to_apply(self, given: float | None) -> float:
        """Gives the part of `--scale` that remains once the file's own scale has been applied."""
        if given is None or not self.is_scaled:
            return given or 1
        if self.offset or not math.isclose(given, self.scale, rel_tol=_FLOAT32_PRECISION):
            raise BadInputError(
                f"it states a scale of {self.scale:g} and an offset of {self.offset:g}, "
                f"which --scale {given:g} contradicts"
            )
        return 1


def without_zero_gaps(values: Doubles, packing: Packing, day: date) -> Doubles:
    match meaning_of_zeros(values, packing.is_integer, packing.declares_gaps):
        case "measurements":
            return values
        case "gaps":
            return np.where(values == 0, np.nan, values)
    raise BadInputError(
        f"on {day} it holds a patch of zeros, which may be gaps or measurements; pass --nodata "
        f"{packing.stored(np.zeros(1))[0]:.7g} if they mark gaps, or --nodata none if they do not"
    )


def check_markers(values: Doubles, factor: float, packing: Packing, day: date) -> None:
    """Refuses markers that would pass for measurements. `factor` gives molecules/cm2."""
    suspect = values * factor < _RARELY_BELOW_MOLECULES_CM2
    least = max(_SUSPECT_SHARE * values.size, _CELLS_TO_JUDGE, int(np.isnan(values).sum()))
    if not packing.declares_gaps and suspect.sum() > least:
        found, counts = np.unique(packing.stored(values[suspect]), return_counts=True)
        problem = f"{suspect.mean():.0%} of its cells on {day} are far below zero"
        if counts.max() > least:
            problem += f"; if those are gaps, pass --nodata {found[counts.argmax()]:.7g}"
        raise BadInputError(problem)


def are_impossible(no2: Doubles) -> NDArray[np.bool_]:
    return (no2 < LOWEST_MOLECULES_CM2) | (no2 > HIGHEST_MOLECULES_CM2)


def are_near_zero(no2: Doubles) -> NDArray[np.bool_]:
    return (no2 != 0) & (abs(no2) < _NEAR_ZERO_MOLECULES_CM2)


def are_likely_markers(values: Doubles, packing: Packing) -> NDArray[np.bool_]:
    """Finds a usual marker that is far commoner than any other value, or far from them all."""
    stored = packing.stored(values)
    found = np.isin(stored, _LIKELY_MARKERS)
    for marker, count in zip(*np.unique(stored[found], return_counts=True), strict=True):
        if count < _ODDLY_COMMON or not _stands_out(marker, int(count), stored):
            found &= stored != marker
    return found


def _stands_out(marker: float, count: int, stored: Doubles) -> bool:
    """A footprint can give many cells one real value, but other footprints then do the same."""
    others, counts = np.unique(stored[np.isfinite(stored) & (stored != marker)], return_counts=True)
    if count >= _ODDLY_COMMON * counts.max(initial=0):
        return True
    return bool(abs(others - marker).min() > np.ptp(others) > 0)


def likely_quantity(no2: NDArray[np.floating]) -> Quantity | None:
    """Judges measured values by their cleanest part, and gives None if that leaves it open."""
    if no2.size < _CELLS_TO_JUDGE or no2.min() == no2.max():
        return None
    (lowest, floor, median), (least, most) = (
        np.percentile(no2, [1, 5, 50]),
        _STRATOSPHERE_MOLECULES_CM2,
    )
    if floor < _CLEAN_TOTAL_MOLECULES_CM2:
        return "tropospheric"
    is_raised = lowest > least or median < _MOST_CONTRAST_OF_TOTAL * floor
    return "total" if least < floor < most and is_raised else None


def check_unit(no2: Doubles, day: date) -> None:
    """The commonest value is left out if it fills most of the map, since it then marks gaps."""
    known = no2[np.isfinite(no2) & (no2 != 0)]
    if known.size < _CELLS_TO_JUDGE:
        known = known[~are_impossible(known)]
    if known.size and _is_no_column(known):
        values, counts = np.unique(known, return_counts=True)
        rest = known[known != values[counts.argmax()]]
        is_marker = 2 * counts.max() >= known.size >= _CELLS_TO_JUDGE
        # A wrong unit could also give one value everywhere, but hardly a whole number.
        is_empty = not rest.size and (known[0] < 0 or known[0].is_integer())
        if not (is_marker and (is_empty or (rest.size and not _is_no_column(rest)))):
            raise BadInputError(
                f"its values on {day} come to about {np.median(abs(known)):.1e} molecules/cm2, "
                "which is no NO2 column; check the unit and the scale"
            )


def _is_no_column(no2: Doubles) -> bool:
    least, most = _PLAUSIBLE_TYPICAL_MOLECULES_CM2
    typical = np.median(abs(no2[:: no2.size // 1000 + 1]))
    # A few cells can all be near zero by chance, so their minimum is lower.
    return (
        not (least if no2.size >= _CELLS_TO_JUDGE else _NEAR_ZERO_MOLECULES_CM2) <= typical <= most
    )


def meaning_of_zeros(values: Doubles, is_integer: bool, declares_gaps: bool) -> ZeroMeaning:
    """Decides what 0 stands for in one map, whose other gaps are NaN."""
    zeros = values == 0
    if not zeros.any():
        return "measurements"
    others = values[np.isfinite(values) & ~zeros]
    if not others.size:
        if is_integer and zeros.sum() < _CELLS_TO_JUDGE:
            return "measurements"
        return "unclear" if is_integer else "gaps"

    # Sorting is several times quicker than numpy's own ways to a median and to unique values.
    typical = np.sort(abs(others))[[(others.size - 1) // 2, others.size // 2]].mean()
    distances = np.diff(np.sort(np.append(others, 0)))
    distances = distances[distances > 0]
    step = distances.min()
    remainders = abs(distances / step - (distances / step).round())
    comes_in_steps = step > _FINEST_STEP * typical and np.median(remainders) < 0.01  # noqa: PLR2004
    if not (is_integer or comes_in_steps):
        return "gaps"
    has_no_other_mark = is_integer and not declares_gaps and np.isfinite(values).all()
    limit = _MOST_CLUMPING["no other gap marker" if has_no_other_mark else _pattern(values, step)]
    if np.count_nonzero(zeros) < _CELLS_TO_JUDGE or _clumping(values) <= limit:
        return "measurements"
    # With fine steps, dropping the zeros loses hardly a measurement. With coarse ones, many.
    return "gaps" if step < _COARSE_STEP * typical else "unclear"


def _clumping(values: Doubles) -> float:
    """Gives how many times more often a zero has an equal neighbour than other values do."""
    zeros, pairs = values == 0, np.zeros((2, 2))
    for one, other in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        first, second, has_zero = values[one], values[other], zeros[one] | zeros[other]
        kinds = first == second, (first < second) | (first > second)
        pairs += [[np.count_nonzero(x & y) for y in (has_zero, ~has_zero)] for x in kinds]
    odds_of_zeros, odds_of_others = pairs[0] / (pairs[1] + 1)
    # In finely stepped data no other neighbours are equal, so the divisor needs a floor.
    return float(odds_of_zeros / (odds_of_others + 0.05))


def _pattern(values: Doubles, step: float) -> str:
    patch = zeros = values == 0
    for _ in range(_WIDE_PATCH_CELLS - 1):
        patch = patch[1:] & patch[:-1]
        patch = patch[:, 1:] & patch[:, :-1]
    if patch.any():
        return "wide patch"
    one_step_away = max((abs(values - x) < step / 2).sum() for x in (step, -step))
    return "oddly common" if zeros.sum() > _ODDLY_COMMON * (one_step_away + 1) else "ordinary"
