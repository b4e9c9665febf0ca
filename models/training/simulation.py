"""Shows training data as another instrument would see them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from models.interface import Floats
from models.scoring import hide
from models.training.series import moments
from models.windows import Box

_CELL_DEGREES = 0.1
_TRACK_TILT_RADIANS = 0.2

# This takes the square roots of red, green and blue to the displayed 1.6, 0.8 and 0.6 micrometres.
# It was fitted by eye to sea, forest, scrub, desert and city, so it is only an imitation.
_MIXTURE = np.array([[0.61, 0.42, -0.32], [-0.24, 1.28, -0.36], [0.37, 0.04, 0.22]], np.float32)


@dataclass(frozen=True)
class SimulatedInstrument:
    """`footprint_cells` is the footprint's size across and along the track.

    The noise is a floor in 1e15 molecules/cm2 and a share of the column, in quadrature.
    """

    footprint_cells: tuple[float, float]
    noise_floor: float
    noise_share: float


GOME2 = SimulatedInstrument(footprint_cells=(7.5, 3.6), noise_floor=0.4, noise_share=0.2)


def zoom_to_gome2(cell_degrees: float, least: float = 1.0) -> float:
    return min(max(cell_degrees / _CELL_DEGREES, least), 4.0)


def enlarge(maps: Tensor, shape: tuple[int, int]) -> Tensor:
    """Interpolate (n, channels, rows, columns) maps without letting their gaps spread."""
    total, share = (
        functional.interpolate(each, shape, mode="bilinear")
        for each in (maps.nan_to_num(0.0), maps.isfinite().float())
    )
    return _mean_where_half_known(total, share)


def through_footprints(
    maps: Tensor, random: np.random.Generator, instrument: SimulatedInstrument = GOME2
) -> Tensor:
    return measure(maps, random, instrument)[:, :1]


def measure(maps: Tensor, random: np.random.Generator, instrument: SimulatedInstrument) -> Tensor:
    """Gives three channels: the measurement, its sigma and the number of overpasses."""
    passes = [_overpass(maps, random, instrument) for _ in range(random.choice([1, 2, 2]))]
    stacked = torch.stack(passes)
    return torch.cat([stacked.nanmean(0), stacked[:, :, :1].isfinite().sum(0)], 1)


def _overpass(maps: Tensor, random: np.random.Generator, instrument: SimulatedInstrument) -> Tensor:
    count, _, rows, columns = maps.shape
    # The resolution is doubled, so that a cell on the edge between footprints mixes them.
    fine = functional.interpolate(maps, scale_factor=2).flatten(1)
    labels = _footprint_labels(2 * rows, 2 * columns, random, instrument)
    size = torch.bincount(labels).clamp(min=1)
    total, share = (
        fine.new_zeros(count, len(size)).index_add_(1, labels, each) / size
        for each in (fine.nan_to_num(0.0), fine.isfinite().float())
    )
    column = _mean_where_half_known(total, share)
    noise = torch.from_numpy(random.standard_normal(column.shape, np.float32))
    variance = instrument.noise_floor**2 + (instrument.noise_share * column) ** 2
    noisiness = random.uniform(0.5, 1.3)
    column += noise * noisiness * variance**0.5
    seen = column[:, labels].view(count, 1, 2 * rows, 2 * columns)
    cells = _mean_where_half_known(
        functional.avg_pool2d(seen.nan_to_num(0.0), 2),
        functional.avg_pool2d(seen.isfinite().float(), 2),
    )
    # The error is stated from the measurement, since one from the truth would give it away.
    stated = instrument.noise_floor**2 + (instrument.noise_share * cells) ** 2
    return torch.cat([cells, noisiness * stated.sqrt()], 1)


def _footprint_labels(
    rows: int, columns: int, random: np.random.Generator, instrument: SimulatedInstrument
) -> Tensor:
    y, x = np.ogrid[:rows, :columns]
    tilt = random.normal(_TRACK_TILT_RADIANS, 0.05)
    axes = (x * np.cos(tilt) + y * np.sin(tilt), y * np.cos(tilt) - x * np.sin(tilt))
    across, along = (
        ((axis - axis.min()) / (2 * cells) + random.random()).astype(np.int64)
        for axis, cells in zip(axes, instrument.footprint_cells, strict=True)
    )
    return torch.from_numpy((along * (across.max() + 1) + across).ravel())


def _mean_where_half_known(total: Tensor, share: Tensor) -> Tensor:
    return torch.where(2 * share >= 1, total / share, torch.nan)


def imitate_natural_colour(rgb: Floats) -> Floats:
    """The bands lie along the third axis from the end, with values in 0..1."""
    # einsum avoids BLAS, whose threads would then spin on the cores that training needs.
    return np.asarray(np.einsum("ij,...jyx->...iyx", _MIXTURE, np.sqrt(rgb)).clip(0, 1))


@dataclass(frozen=True)
class Example:
    """`hidden` is the truth in gaps, and `behind` in measured cells; each is NaN elsewhere."""

    shown: Floats
    hidden: Floats
    behind: Floats
    quality: Floats | None


@dataclass(frozen=True)
class View:
    """Holds what a model is shown of each day and what it is scored on, in 1e15 molecules/cm2.

    Days of different eras are unrelated, so none is another's history. With an `instrument`, the
    day to fill is measured anew around its gaps, so that no footprint has seen into one.
    `source` is the field that it measures, by default the truth. `quality` holds the sigma and
    the weight of what is shown, as (days, 2, rows, columns), where the series has them.
    """

    shown: Floats
    truth: Floats
    footprint_cells: tuple[int, int] = (0, 0)
    era_days: int = 10**9
    instrument: SimulatedInstrument | None = None
    source: Floats | None = None
    quality: Floats | None = None

    def under(
        self,
        covers: NDArray[np.bool_],
        days: NDArray[np.int64],
        box: Box,
        random: np.random.Generator,
    ) -> Example:
        truth, gap = self.truth[days, *box], np.float32("nan")
        quality = None if self.quality is None else self.quality[days, :, *box]
        source = truth if self.source is None else self.source[days, *box]
        shown = np.where(covers, gap, source if self.instrument else self.shown[days, *box])
        if self.instrument:
            measured = measure(torch.from_numpy(shown)[:, None], random, self.instrument).numpy()
            shown, quality = measured[:, 0], measured[:, 1:]
        is_gap = np.isnan(shown)
        shown, hidden = hide(np.where(is_gap, truth, shown), is_gap, self.footprint_cells)
        return Example(
            shown, hidden, np.where(is_gap | (not self.has_source), gap, source), quality
        )

    @property
    def has_source(self) -> bool:
        """If so, the field behind the measured cells is known."""
        return self.instrument is not None or self.source is not None

    @cached_property
    def moments(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return moments(self.truth)

    @cached_property
    def usual_spread(self) -> float:
        share, variance = self.moments
        return float(np.average(variance**0.5, weights=share)) + 1e-6
