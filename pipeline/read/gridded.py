"""What a gridded file offers, whatever its format, and its days as clean measurements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime

import numpy as np

from models.interface import Measurements
from pipeline.core.grid import Doubles, Indices
from pipeline.core.units import LARGEST_MOLECULES_CM2
from pipeline.home.inputs import FIRST_RULES, Options
from pipeline.read import gaps
from pipeline.read.axes import Axes
from pipeline.read.gaps import Packing


@dataclass(frozen=True)
class Band:
    # This reads one time step's rows and columns, unpacked, with NaN for declared gaps.
    read: Callable[[int, slice, slice], Doubles]
    packing: Packing


@dataclass(frozen=True)
class Gridded:
    axes: Axes
    times: Sequence[datetime]
    instrument: str | None
    quantity: str | None
    no2: Band
    factor: float
    sigma: Band | None = None
    sigma_factor: float = 1.0
    weight: Band | None = None
    # A file that no2fill wrote says which cells were filled; those are not measurements.
    observed: Band | None = None
    given_marker: float | None = None
    zeros_are_measured: bool = False

    def with_options(self, options: Options) -> Gridded:
        """Applies `--scale` and `--nodata`."""
        scale = self.no2.packing.scale_to_apply(options.scale)
        sigma_is_stored_alike = (
            self.sigma and not self.sigma.packing.is_scaled and self.sigma_factor == self.factor
        )
        return replace(
            self,
            factor=self.factor * scale,
            sigma_factor=self.sigma_factor * (scale if sigma_is_stored_alike else 1),
            given_marker=None if options.nodata == "none" else options.nodata,
            zeros_are_measured=options.nodata == "none" or options.rules == FIRST_RULES,
        )

    @property
    def steps_by_day(self) -> Mapping[date, list[int]]:
        steps: dict[date, list[int]] = {}
        for step, time in sorted(enumerate(self.times), key=lambda pair: pair[1]):
            steps.setdefault(time.date(), []).append(step)
        return steps

    def read(self, step: int, rows: slice, columns: slice) -> Measurements:
        """Reads a window of the sorted axes, in molecules/cm2."""
        y, x = self.axes.y.order[rows], self.axes.x.order[columns]

        def window(layer: Band, marker: float | None = None) -> Doubles:
            values = layer.read(step, _span(y), _span(x))[y - y.min()][:, x - x.min()]
            return layer.packing.without_markers(values, marker)

        values = window(self.no2, self.given_marker)
        if self.observed is not None:
            values[window(self.observed) != 1] = np.nan
        no2 = self._checked(values, self.times[step].date())
        sigma = (
            np.nan
            if self.sigma is None
            else window(self.sigma, self.given_marker) * self.sigma_factor
        )
        weight = 1.0 if self.weight is None else np.nan_to_num(window(self.weight), nan=1.0)
        measured = np.isfinite(no2)
        has_sigma = measured & (sigma >= 0) & (sigma <= LARGEST_MOLECULES_CM2)
        return Measurements(
            no2.astype(np.float32),
            np.where(has_sigma, sigma, np.nan).astype(np.float32),
            np.where(measured, weight, 0).astype(np.float32),
        )

    def _checked(self, values: Doubles, day: date) -> Doubles:
        """Converts a map to molecules/cm2, checks its unit, and turns undeclared gaps into NaN."""
        no2 = values * self.factor
        gaps.check_unit(no2, day)
        # A file that says which cells are measured leaves no marker to look for.
        if self.observed and not (abs(no2) > LARGEST_MOLECULES_CM2).any():
            return no2
        gaps.check_markers(values, self.factor, self.no2.packing, day)
        if self.zeros_are_measured:
            return no2
        return gaps.without_zero_gaps(values, self.no2.packing, day) * self.factor


def _span(indices: Indices) -> slice:
    return slice(int(indices.min()), int(indices.max()) + 1)
