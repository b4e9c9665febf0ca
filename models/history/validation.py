"""Scores a model that uses earlier days on the days and the ground that training held out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.history.views import View
from models.interface import UNIT_MOLECULES_CM2, Floats, Measurements, Model, complete
from models.metrics import Errors
from models.training.hold_out import first_later_day, held_out_ground
from models.training.series import Series
from models.windows import Box

_MARGIN_CELLS = 24
_MOST_DAYS = 100


@dataclass(frozen=True)
class Exam:
    """Days of a view within `box`, of which only `ground` is scored."""

    view: View
    day_numbers: NDArray[np.int64]
    days: range
    box: Box
    ground: Box = (slice(None), slice(None))
    history_days: int = 10**9

    def score(self, model: Model, rgb: Floats | None) -> dict[str, float]:
        """`rgb` covers the whole view."""
        errors = Errors()
        reduced = None if rgb is None else model.reduce_prior(rgb)[..., *self.box]
        for shown, truth in self._trials(model.history_days):
            errors.add(complete(model, Measurements.of(shown), reduced), truth)
        return errors.scores()

    def _trials(self, lead_days: int) -> Iterator[tuple[Floats, Floats]]:
        """Each day is hidden under the real gaps of another."""
        view, random = self.view, np.random.default_rng(0)
        for day in self.days:
            ages = self.day_numbers[day] - self.day_numbers
            earlier = np.flatnonzero((ages >= 0) & (ages <= min(lead_days, self.history_days)))
            maps = view.shown[earlier, *self.box]
            shown = np.full((lead_days + 1, *maps.shape[1:]), np.nan, np.float32)
            shown[lead_days - ages[earlier]] = maps * UNIT_MOLECULES_CM2
            cover = np.isnan(view.shown[None, random.integers(len(ages)), *self.box])
            today, hidden = view.under(cover, np.array([day]), self.box, random)
            shown[-1], truth = today[0] * UNIT_MOLECULES_CM2, np.full_like(hidden[0], np.nan)
            truth[self.ground] = hidden[0][self.ground] * UNIT_MOLECULES_CM2
            yield shown, truth[None]


def exams(series: Series, view: View) -> dict[str, Exam]:
    count, (rows, columns) = len(series.no2), view.shown.shape[1:]
    block = held_out_ground((rows, columns))
    box = (
        slice(max(block[0].start - _MARGIN_CELLS, 0), block[0].stop + _MARGIN_CELLS),
        slice(max(block[1].start - _MARGIN_CELLS, 0), block[1].stop + _MARGIN_CELLS),
    )
    ground = (
        slice(block[0].start - box[0].start, block[0].stop - box[0].start),
        slice(block[1].start - box[1].start, block[1].stop - box[1].start),
    )
    later, spread_out = range(first_later_day(count), count), range(count // 6, count)
    return {
        "later days": Exam(view, series.day_numbers, later[-_MOST_DAYS:], np.s_[:, :]),
        "unseen ground": Exam(
            view, series.day_numbers, spread_out[:: count // _MOST_DAYS or 1], box, ground
        ),
    }


def validate(model: Model, series: Series) -> dict[str, dict[str, float]]:
    view = View(series.no2, series.no2, series.footprint_cells)
    return {name: exam.score(model, series.prior) for name, exam in exams(series, view).items()}
