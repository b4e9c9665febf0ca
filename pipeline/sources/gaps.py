"""Finds the gaps that a gridded file marks without declaring how."""

import math
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.errors import BadInputError
from pipeline.grid import Doubles
from pipeline.sources import zeros
from pipeline.sources.units import LARGEST_MOLECULES_CM2

_USUAL_MARKERS = (-999, -9999, -99999)
_HUGE_MARKER = 1e29
_FLOAT32_PRECISION = 1e-6
_PLAUSIBLE_TYPICAL_MOLECULES_CM2 = (1e12, 1e18)
_LOWEST_MOLECULES_CM2 = -1e17
# Noise reaches these now and then, but not over a whole patch of the map.
_RARELY_BELOW_MOLECULES_CM2 = -1e16
_ALL_BUT_ZERO_MOLECULES_CM2 = -1e10
_SUSPECT_SHARE = 0.05
_CELLS_TO_JUDGE = 20


@dataclass(frozen=True)
class Packing:
    """How a layer's numbers are stored."""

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
        """What is left to do of `--scale`, once the file's own scale has been applied."""
        if given is None or not self.is_scaled:
            return given or 1
        if self.offset or not math.isclose(given, self.scale, rel_tol=_FLOAT32_PRECISION):
            raise BadInputError(
                f"it states a scale of {self.scale:g} and an offset of {self.offset:g}, "
                f"which --scale {given:g} contradicts"
            )
        return 1


def without_zero_gaps(values: Doubles, packing: Packing, day: date) -> Doubles:
    match zeros.meaning(values, packing.is_integer, packing.declares_gaps):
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
    return (no2 < _RARELY_BELOW_MOLECULES_CM2) | ((no2 < 0) & (no2 > _ALL_BUT_ZERO_MOLECULES_CM2))


def check_unit(no2: Doubles, day: date) -> None:
    sizes = abs(no2[np.isfinite(no2) & (no2 != 0) & ~_is_suspect(no2)])
    if not sizes.size:
        return
    least, most = _PLAUSIBLE_TYPICAL_MOLECULES_CM2
    typical = np.median(sizes[:: sizes.size // 1000 + 1])
    # A handful of cells can all be near zero by chance, but not a million times nearer.
    if not least * (1 if sizes.size >= _CELLS_TO_JUDGE else 1e-6) <= typical <= most:
        raise BadInputError(
            f"its values on {day} come to about {typical:.1e} molecules/cm2, which is no NO2 "
            "column; check the unit and the scale"
        )
