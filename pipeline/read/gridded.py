"""What a gridded file offers, whatever its format, and its days as clean measurements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from threading import Lock

import numpy as np

from models.interface import Measurements
from pipeline.core.errors import BadInputError
from pipeline.core.grid import Doubles, Indices
from pipeline.core.units import LARGEST_ERROR_MOLECULES_CM2
from pipeline.home.inputs import Options
from pipeline.read import gaps
from pipeline.read.axes import Axes
from pipeline.read.gaps import Packing

# Neither netCDF nor GDAL lets two threads read one file.
_ONE_READER = Lock()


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
    # Zeros and markers such as -1 or 99 are judged from the map, unless this is off.
    guesses_gaps: bool = True
    # This is a quality flag, with its values that mark good cells.
    quality: tuple[Band, list[float]] | None = None
    # The file has one map, and nothing says that it is of one day and not a longer mean.
    is_bare_date: bool = False
    # The times say when the satellite passed, and do not just name the day.
    has_overpass_times: bool = False
    # This counts the impossible values that were screened out of each step that has been read.
    impossible: dict[int, int] = field(default_factory=dict)

    def with_options(self, options: Options) -> Gridded:
        """Applies `--scale`, `--nodata` and `--quantity`."""
        if len({self.quantity, options.quantity} - {None}) > 1:
            raise BadInputError(
                f"it holds the {self.quantity} column, which --quantity {options.quantity} "
                "contradicts"
            )
        scale = self.no2.packing.scale_to_apply(options.scale)
        sigma_is_stored_alike = (
            self.sigma and not self.sigma.packing.is_scaled and self.sigma_factor == self.factor
        )
        return replace(
            self,
            factor=self.factor * scale,
            sigma_factor=self.sigma_factor * (scale if sigma_is_stored_alike else 1),
            given_marker=None if options.nodata == "none" else options.nodata,
            quantity=self.quantity or options.quantity,
            guesses_gaps=options.nodata != "none" and not options.has_first_rules,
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
            with _ONE_READER:
                values = layer.read(step, _span(y), _span(x))
            values = values[_within_span(y)][:, _within_span(x)]
            return layer.packing.without_markers(values, marker)

        values = window(self.no2, self.given_marker)
        if self.observed is not None:
            values[window(self.observed) != 1] = np.nan
        if self.quality is not None:
            values[~np.isin(window(self.quality[0]), self.quality[1])] = np.nan
        no2 = self._screened(values, step)
        sigma = (
            np.nan
            if self.sigma is None
            else window(self.sigma, self.given_marker) * self.sigma_factor
        )
        weight = 1.0 if self.weight is None else np.nan_to_num(window(self.weight), nan=1.0)
        measured = np.isfinite(no2)
        has_sigma = measured & (sigma >= 0) & (sigma <= LARGEST_ERROR_MOLECULES_CM2)
        return Measurements(
            no2.astype(np.float32),
            np.where(has_sigma, sigma, np.nan).astype(np.float32),
            np.where(measured, weight, 0).astype(np.float32),
        )

    def _screened(self, values: Doubles, step: int) -> Doubles:
        """Converts a map to molecules/cm2, with NaN for impossible values and undeclared gaps."""
        packing, day = self.no2.packing, self.times[step].date()
        if self.guesses_gaps and self.observed is None:
            values[gaps.are_likely_markers(values, packing)] = np.nan
        no2 = values * self.factor
        gaps.check_unit(no2, day)
        impossible = gaps.are_impossible(no2)
        self.impossible[step] = int(impossible.sum())
        values[impossible] = np.nan
        # A file that says which cells are measured leaves no marker to look for.
        if self.observed is None:
            # With an offset, rounding leaves a measured zero near zero.
            values[gaps.are_near_zero(no2) & (not packing.offset)] = np.nan
            gaps.check_markers(values, self.factor, packing, day)
            if self.guesses_gaps:
                values = gaps.without_zero_gaps(values, packing, day)
        return values * self.factor


def _span(indices: Indices) -> slice:
    return slice(int(indices.min()), int(indices.max()) + 1)


def _within_span(indices: Indices) -> Indices | slice:
    for direction in (1, -1):
        if (np.diff(indices) == direction).all():
            return slice(None, None, direction)
    return np.asarray(indices - indices.min())
