"""What a gridded file offers, whatever its format, and its days as clean measurements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime

import numpy as np

from models.interface import Measurements
from pipeline import days
from pipeline.errors import BadInputError
from pipeline.grid import Doubles
from pipeline.settings import Quantity
from pipeline.sources.axes import Axes, Indices
from pipeline.sources.units import LARGEST_MOLECULES_CM2

# Reads one time step's rows and columns, as stored, with NaN for declared gaps.
Layer = Callable[[int, slice, slice], Doubles]

# Gap markers that exports use without declaring them. No measurement is exactly one of these.
_UNDECLARED_GAPS = (-999.0, -9999.0, -99999.0)
_HUGE_GAP = 1e29
_PLAUSIBLE_TYPICAL_MOLECULES_CM2 = (1e12, 1e18)
_CELLS_TO_JUDGE = 20


@dataclass(frozen=True)
class Gridded:
    axes: Axes
    times: Sequence[datetime]
    instrument: str | None
    quantity: Quantity | None
    no2: Layer
    factor: float
    sigma: Layer | None = None
    sigma_factor: float = 1.0
    weight: Layer | None = None
    # A file that no2fill wrote says which cells were filled; those are not measurements.
    observed: Layer | None = None

    @property
    def steps_by_day(self) -> Mapping[date, list[int]]:
        steps: dict[date, list[int]] = {}
        for step, time in sorted(enumerate(self.times), key=lambda pair: pair[1]):
            steps.setdefault(time.date(), []).append(step)
        return steps

    def check_days(self) -> None:
        latest = days.now().date() + days.ONE_DAY
        for day in self.steps_by_day:
            if not days.ORIGIN <= day <= latest:
                raise BadInputError(f"its day {day} is not between {days.ORIGIN} and today")

    def read(self, step: int, rows: slice, columns: slice) -> Measurements:
        """A window of the sorted axes, in molecules/cm2."""
        y, x = self.axes.y.order[rows], self.axes.x.order[columns]

        def window(layer: Layer) -> Doubles:
            values = layer(step, _span(y), _span(x))[y - y.min()][:, x - x.min()]
            gaps = np.isin(values, _UNDECLARED_GAPS) | (abs(values) > _HUGE_GAP)
            return np.where(gaps, np.nan, values)

        no2 = window(self.no2) * self.factor
        if self.observed is not None:
            no2[window(self.observed) != 1] = np.nan
        _check_plausible(no2, self.times[step].date())
        sigma = np.nan if self.sigma is None else window(self.sigma) * self.sigma_factor
        weight = 1.0 if self.weight is None else np.nan_to_num(window(self.weight), nan=1.0)
        measured = np.isfinite(no2)
        has_sigma = measured & (sigma >= 0) & (sigma <= LARGEST_MOLECULES_CM2)
        return Measurements(
            no2.astype(np.float32),
            np.where(has_sigma, sigma, np.nan).astype(np.float32),
            np.where(measured, weight, 0).astype(np.float32),
        )


def _span(indices: Indices) -> slice:
    return slice(int(indices.min()), int(indices.max()) + 1)


def _check_plausible(no2: Doubles, day: date) -> None:
    sizes = abs(no2[np.isfinite(no2) & (no2 != 0)])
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
    if sizes.max() > LARGEST_MOLECULES_CM2:
        raise BadInputError(
            f"it holds {sizes.max():.1e} molecules/cm2 on {day}; if that marks gaps, "
            "declare it as the file's no-data value"
        )
