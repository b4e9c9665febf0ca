"""The days on which entrants are tried: what they are shown of each, and what is held back."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
from numpy.typing import NDArray

from models.hiding import hide
from models.interface import Floats, Measurements
from models.training.hold_out import first_later_day
from pipeline import days
from pipeline.daily import Daily
from pipeline.errors import No2fillError
from pipeline.evaluation.entrants import Entrant, has_learnt
from pipeline.filling.lead_in import SlidingReader

_TRIES_PER_DAY = 10


@dataclass(frozen=True)
class Trial:
    """`shown` ends with the day itself. The days before it are as they were measured."""

    day: date
    shown: Measurements
    truth: Floats
    # The truth's own error, where it is a measurement that states one.
    truth_sigma: Floats | float = 0

    def read(self, first: date, _: date) -> Measurements:
        return self.shown[(first - self.day).days - 1 :]


@dataclass(frozen=True)
class Plan:
    """A day on which nothing can be scored has no trial."""

    days: list[date]
    trials: Iterator[Trial]


def plan(
    daily: Daily,
    entrants: Sequence[Entrant],
    period: tuple[date | None, date | None] = (None, None),
    truth: Daily | None = None,
    seed: int = 0,
) -> Plan:
    """By default the days that `truth` holds, or the last tenth of those that have measurements."""
    first, last = period
    measured = [day for day, _ in daily.measured()]
    asked = [day for day in measured if (first or day) <= day <= (last or day)]
    if truth:
        _check_alike(daily, truth)
        asked = sorted({*asked} & {*truth.days})
    elif not first:
        asked = asked[first_later_day(len(asked)) :]
    if not asked:
        also = f" that {truth.name} has too" if truth else ""
        raise No2fillError(f"{daily.name} has no measured day in that period{also}")
    scored = _not_learnt(asked, daily, entrants, all_needed=first is not None)
    lead_days = max(entrant.filler.model.history_days for entrant in entrants)
    read = SlidingReader(daily.read)
    shown = ((day, read(day - lead_days * days.ONE_DAY, day)) for day in scored)
    trials = _against_truth(shown, truth) if truth else _under_gaps(shown, daily, measured, seed)
    return Plan(scored, trials)


def _check_alike(daily: Daily, truth: Daily) -> None:
    if truth.grid != daily.grid:
        raise No2fillError(f"{truth.name} is on another grid ({truth.grid}) than {daily.name}")
    if len({daily.quantity, truth.quantity} - {None}) > 1:
        raise No2fillError(
            f"{daily.name} holds the {daily.quantity} column, and {truth.name} the {truth.quantity}"
        )


def _not_learnt(
    asked: list[date], daily: Daily, entrants: Sequence[Entrant], all_needed: bool
) -> list[date]:
    for entrant in entrants:
        learnt = [day for day in asked if has_learnt(entrant.learnt_from, daily.grid, day)]
        if learnt and (all_needed or learnt == asked):
            raise No2fillError(
                f"the model of the row {entrant.name!r} was trained on this ground from "
                f"{learnt[0]} to {learnt[-1]}, so its score there would mean nothing; "
                "score it on later days"
            )
        asked = sorted({*asked} - {*learnt})
    return asked


def _under_gaps(
    whole: Iterator[tuple[date, Measurements]], daily: Daily, measured: Sequence[date], seed: int
) -> Iterator[Trial]:
    """Each day is hidden under the gaps of another of `measured`, chosen at random."""
    for day, shown in whole:
        random = np.random.default_rng([seed, day.toordinal()])
        others = (measured[int(x)] for x in random.permutation(len(measured))[:_TRIES_PER_DAY])
        covers = (np.isnan(daily.read(other, other).no2[0]) for other in others)
        if trial := first_scorable(day, shown, covers, daily.footprint_cells):
            yield trial


def first_scorable(
    day: date,
    shown: Measurements,
    covers: Iterable[NDArray[np.bool_]],
    footprint_cells: tuple[int, int],
) -> Trial | None:
    """Hides the last of `shown`, in place, under the first cover that leaves cells to score."""
    for cover in covers:
        seen, truth = hide(shown.no2[-1], cover, footprint_cells)
        if np.isfinite(seen).any() and np.isfinite(truth).any():
            noise = np.nan_to_num(shown.sigma[-1])
            shown.no2[-1], shown.sigma[-1, cover], shown.weight[-1, cover] = seen, np.nan, 0
            return Trial(day, shown, truth, noise)
    return None


def _against_truth(whole: Iterator[tuple[date, Measurements]], truth: Daily) -> Iterator[Trial]:
    """Nothing more is hidden. Cells that the input holds are not scored."""
    for day, shown in whole:
        known = truth.read(day, day).no2[0]
        yield Trial(day, shown, np.where(np.isnan(shown.no2[-1]), known, np.float32("nan")))
