"""Finds the gaps that a gridded file marks without declaring how."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from pipeline.errors import BadInputError
from pipeline.grid import Doubles
from pipeline.sources.units import LARGEST_MOLECULES_CM2

_USUAL_MARKERS = (-999, -9999, -99999)
_HUGE_MARKER = 1e29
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

    def without_markers(self, values: Doubles) -> Doubles:
        """Takes unpacked values, and looks for markers among the stored ones."""
        stored, markers = (values - self.offset) / self.scale, list(_USUAL_MARKERS)
        if self.dtype.kind in "iu":
            # A packed -999 can be a measurement, and is one if gaps have another mark.
            limits = np.iinfo(self.dtype)
            extremes = [limits.min, limits.min + 1] if limits.min else [limits.max]
            stored, markers = stored.round(), [] if self.declares_gaps else markers + extremes
        gaps = np.isin(stored, np.array(markers, float)) | (abs(stored) > _HUGE_MARKER)
        return np.where(gaps, np.nan, values)


def check_plausible(no2: Doubles, day: date, declares_gaps: bool) -> None:
    """Refuse a wrong unit, and markers that would pass for measurements."""
    values = no2[np.isfinite(no2)]
    suspect = (values < _RARELY_BELOW_MOLECULES_CM2) | (
        (values <= 0) & (values > _ALL_BUT_ZERO_MOLECULES_CM2)
    )
    _check_unit(abs(values[~suspect]), day)
    absurd = (values < _LOWEST_MOLECULES_CM2) | (values > LARGEST_MOLECULES_CM2)
    if absurd.any():
        raise BadInputError(
            f"it holds {values[absurd][0]:.1e} molecules/cm2 on {day}; if that marks gaps, "
            "declare it as the file's no-data value"
        )
    least = max(_SUSPECT_SHARE * no2.size, _CELLS_TO_JUDGE, no2.size - values.size)
    if not declares_gaps and suspect.sum() > least:
        raise BadInputError(
            f"{suspect.sum() / no2.size:.0%} of its cells on {day} hold values such as "
            f"{values[suspect][0]:g} molecules/cm2, which may mark gaps; declare the file's "
            "no-data value, or -9999 if it has no gaps"
        )


def _check_unit(sizes: Doubles, day: date) -> None:
    if not sizes.size:
        return
    least, most = _PLAUSIBLE_TYPICAL_MOLECULES_CM2
    typical = np.median(sizes[:: sizes.size // 1000 + 1])
    # A handful of cells can all be near zero by chance, but not a million times nearer.
    if not least * (1 if sizes.size >= _CELLS_TO_JUDGE else 1e-6) <= typical <= most:
        raise BadInputError(
            f"its values on {day} come to about {typical:.1e} molecules/cm2, which is no NO2 "
            "column; check the unit"
        )
