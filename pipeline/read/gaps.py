"""Finds the gaps that a gridded file marks without declaring how, and checks its unit."""

import math
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal

import numpy as np
import scipy
from numpy.typing import NDArray

from pipeline.core.errors import BadInputError
from pipeline.core.grid import Doubles
from pipeline.core.units import LARGEST_MOLECULES_CM2

_USUAL_MARKERS = (-999, -9999, -99999)
_HUGE_MARKER = 1e29
_FLOAT32_PRECISION = 1e-6
_PLAUSIBLE_TYPICAL_MOLECULES_CM2 = (1e12, 1e18)
_LOWEST_MOLECULES_CM2 = -1e17
# Noise gives values below this now and then, but not over a whole patch of the map.
_RARELY_BELOW_MOLECULES_CM2 = -1e16
# A marker such as -1 lies between this and zero, where real values hardly ever fall.
_NEAR_ZERO_MOLECULES_CM2 = -1e10
_SUSPECT_SHARE = 0.05
_CELLS_TO_JUDGE = 20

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
        stored = (values - self.offset) / self.scale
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
    no2 = values * factor
    marked = (no2 < _LOWEST_MOLECULES_CM2) | (no2 > LARGEST_MOLECULES_CM2)
    suspect = _is_suspect(no2)
    least = max(_SUSPECT_SHARE * no2.size, _CELLS_TO_JUDGE, int(np.isnan(no2).sum()))
    if marked.any():
        problem = f"it holds {no2[marked][0]:.1e} molecules/cm2 on {day}"
    elif not packing.declares_gaps and suspect.sum() > least:
        marked = suspect
        problem = (
            f"{suspect.mean():.0%} of its cells on {day} hold values such as "
            f"{no2[suspect][0]:g} molecules/cm2"
        )
    else:
        return
    raise BadInputError(
        f"{problem}; if that marks gaps, pass --nodata {packing.stored(values[marked])[0]:.7g}"
    )


def _is_suspect(no2: Doubles) -> NDArray[np.bool_]:
    return (no2 < _RARELY_BELOW_MOLECULES_CM2) | ((no2 < 0) & (no2 > _NEAR_ZERO_MOLECULES_CM2))


def check_unit(no2: Doubles, day: date) -> None:
    sizes = abs(no2[np.isfinite(no2) & (no2 != 0) & ~_is_suspect(no2)])
    if not sizes.size:
        return
    least, most = _PLAUSIBLE_TYPICAL_MOLECULES_CM2
    typical = np.median(sizes[:: sizes.size // 1000 + 1])
    # A few cells can all be near zero by chance, so their minimum is a million times lower.
    if not least * (1 if sizes.size >= _CELLS_TO_JUDGE else 1e-6) <= typical <= most:
        raise BadInputError(
            f"its values on {day} come to about {typical:.1e} molecules/cm2, which is no NO2 "
            "column; check the unit and the scale"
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

    typical = np.median(abs(others))
    distances = np.diff(np.unique(np.append(others, 0)))
    step = distances.min()
    remainders = abs(distances / step - (distances / step).round())
    comes_in_steps = step > _FINEST_STEP * typical and np.median(remainders) < 0.01  # noqa: PLR2004
    if not (is_integer or comes_in_steps):
        return "gaps"
    has_no_other_mark = is_integer and not declares_gaps and np.isfinite(values).all()
    limit = _MOST_CLUMPING["no other gap marker" if has_no_other_mark else _pattern(values, step)]
    if zeros.sum() < _CELLS_TO_JUDGE or _clumping(values) <= limit:
        return "measurements"
    # With fine steps, dropping the zeros loses hardly a measurement. With coarse ones, many.
    return "gaps" if step < _COARSE_STEP * typical else "unclear"


def _clumping(values: Doubles) -> float:
    """Gives how many times more often a zero has an equal neighbour than other values do."""
    # Each pair of adjacent cells has one cell in `first` and the other in `second`.
    first = np.append(values[1:], values[:, 1:])
    second = np.append(values[:-1], values[:, :-1])
    has_zero = (first == 0) | (second == 0)
    equal, unequal = first == second, abs(first - second) > 0
    odds_of_zeros, odds_of_others = (
        (equal & pairs).sum() / ((unequal & pairs).sum() + 1) for pairs in (has_zero, ~has_zero)
    )
    # In finely stepped data no other neighbours are equal, so the divisor needs a floor.
    return float(odds_of_zeros / (odds_of_others + 0.05))


def _pattern(values: Doubles, step: float) -> str:
    zeros = values == 0
    if scipy.ndimage.minimum_filter(zeros, _WIDE_PATCH_CELLS, mode="constant").any():
        return "wide patch"
    one_step_away = max((abs(values - x) < step / 2).sum() for x in (step, -step))
    return "oddly common" if zeros.sum() > _ODDLY_COMMON * (one_step_away + 1) else "ordinary"
