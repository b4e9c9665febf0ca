"""What a gridded file offers, whatever its format, and its days as clean measurements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime

import numpy as np

from models.interface import Measurements
from pipeline import days
from pipeline.errors import BadInputError
from pipeline.grid import Doubles, Indices
from pipeline.sources.axes import Axes
from pipeline.sources.gaps import Packing, check_plausible
from pipeline.sources.units import LARGEST_MOLECULES_CM2


@dataclass(frozen=True)
class Layer:
    # One time step's rows and columns, unpacked, with NaN for declared gaps.
    read: Callable[[int, slice, slice], Doubles]
    packing: Packing


@dataclass(frozen=True)
class Gridded:
    axes: Axes
    times: Sequence[datetime]
    instrument: str | None
    quantity: str | None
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
            values = layer.read(step, _span(y), _span(x))[y - y.min()][:, x - x.min()]
            return layer.packing.without_markers(values)

        no2 = window(self.no2) * self.factor
        if self.observed is not None:
            no2[window(self.observed) != 1] = np.nan
        check_plausible(no2, self.times[step].date(), self.no2.packing.declares_gaps)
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
