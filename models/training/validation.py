"""Scores a model on the days and the ground that its training held out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from models import PRIOR_ZOOM, UNIT_MOLECULES_CM2
from models.interface import Floats, Measurements, Model
from models.scoring import Errors, Trial, first_later_day, held_out_ground
from models.training.series import Series
from models.training.simulation import GOME2, View, through_footprints, zoom_to_gome2
from models.windows import Box

_MARGIN_CELLS = 24
_MOST_DAYS = 100


@dataclass(frozen=True)
class ValidationSet:
    """The model is shown `box` on these days of the view, and is scored on `ground` within it."""

    view: View
    day_numbers: NDArray[np.int64]
    days: range
    box: Box = (slice(None), slice(None))
    ground: Box = (slice(None), slice(None))

    def score(self, model: Model, rgb: Floats | None) -> dict[str, float]:
        """`rgb` is a prior of the ground that the whole view covers, at any resolution."""
        reduced, errors = None, Errors()
        if rgb is not None:
            size = [PRIOR_ZOOM * cells for cells in self.view.shown.shape[1:]]
            resized = functional.interpolate(torch.from_numpy(rgb)[None], size, mode="bilinear")
            reduced = model.reduce_prior(resized[0].numpy())[..., *self.box]
        for trial in self._trials(model.history_days):
            errors.score(model, reduced, trial)
        return errors.scores()

    def _trials(self, history_days: int) -> Iterator[Trial]:
        """Each day is hidden under the real gaps of another."""
        view, random = self.view, np.random.default_rng(0)
        for day in self.days:
            ages = self.day_numbers[day] - self.day_numbers
            earlier = np.flatnonzero((ages >= 0) & (ages <= history_days))
            maps = view.shown[earlier, *self.box]
            shown = np.full((history_days + 1, *maps.shape[1:]), np.nan, np.float32)
            shown[history_days - ages[earlier]] = maps * UNIT_MOLECULES_CM2
            cover = np.isnan(view.shown[None, random.integers(len(ages)), *self.box])
            example = view.under(cover, np.array([day]), self.box, random)
            today, hidden = example.shown, example.hidden
            shown[-1], truth = today[0] * UNIT_MOLECULES_CM2, np.full_like(hidden[0], np.nan)
            truth[self.ground] = hidden[0][self.ground] * UNIT_MOLECULES_CM2
            yield Trial(Measurements.of(shown), truth)


def validation_sets(series: Series, view: View) -> dict[str, ValidationSet]:
    count, (rows, columns) = len(series.no2), view.shown.shape[1:]
    block = held_out_ground((rows, columns))
    top, left = (max(cells.start - _MARGIN_CELLS, 0) for cells in block)
    box = slice(top, block[0].stop + _MARGIN_CELLS), slice(left, block[1].stop + _MARGIN_CELLS)
    ground = (
        slice(block[0].start - top, block[0].stop - top),
        slice(block[1].start - left, block[1].stop - left),
    )
    later = range(first_later_day(count), count)[-_MOST_DAYS:]
    spread_out = range(count // 6, count, count // _MOST_DAYS or 1)
    return {
        "later days": ValidationSet(view, series.day_numbers, later),
        "unseen ground": ValidationSet(view, series.day_numbers, spread_out, box, ground),
    }


def validate(
    model: Model, series: Series, also_as_gome2: bool = False
) -> dict[str, dict[str, float]]:
    """Where the series has a prior, each set is scored with it and without it."""
    view = View(series.no2, series.no2, series.footprint_cells)
    sets = {name: (each, series.prior) for name, each in validation_sets(series, view).items()}
    if also_as_gome2:
        sets["later days, unseen ground, simulated GOME-2"] = _through_gome2(series)
    if series.prior is not None:
        sets |= {f"{name}, no prior": (each, None) for name, (each, _) in sets.items()}
    return {name: each.score(model, rgb) for name, (each, rgb) in sets.items()}


def _through_gome2(series: Series) -> tuple[ValidationSet, Floats | None]:
    """Only the held-out ground on the later days is simulated, so that it fits in memory."""
    count, box = len(series.no2), held_out_ground(series.shape)
    later = np.arange(first_later_day(count), count)[-_MOST_DAYS:]
    fine = functional.interpolate(
        series.tiles(later, box), None, zoom_to_gome2(series.cell_degrees), "nearest-exact"
    )
    random = np.random.default_rng(0)
    shown = torch.cat([through_footprints(day[None], random) for day in fine])
    view = View(shown[:, 0].numpy(), fine[:, 0].numpy(), instrument=GOME2)
    picture = series.picture(box)
    rgb = None if picture is None else picture[0].numpy()
    return ValidationSet(view, series.day_numbers[later], range(len(later))), rgb
