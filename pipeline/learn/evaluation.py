"""Scores models and baselines on days of a series, by the code that fills the service's maps."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models import registry
from models.baselines import Barnes, DayByDay
from models.interface import Floats, Measurements, OnStep
from models.scoring import Errors, Trial, first_later_day
from pipeline.core import days
from pipeline.core.errors import No2fillError
from pipeline.core.grid import Grid
from pipeline.fill.filler import Filler, load_filler
from pipeline.home.folder import Home
from pipeline.home.journal import ModelAndPrior
from pipeline.home.kept_models import model_name, path_of
from pipeline.learn.series import DailySeries

BARNES = "Barnes interpolation"

_BARNES_SCALES_DEGREES = (2.0, 0.75, 0.25)
# Finer corrections would only copy a footprint's noise.
_COARSE_BARNES_SCALES_DEGREES = (2.4, 1.0)

_TRIES_PER_DAY = 10

_SAMPLES = 3


@dataclass
class SlidingReader:
    """Caches the days of its last read."""

    source: Callable[[date, date], Measurements]
    _held: dict[date, Measurements] = field(default_factory=dict)

    def __call__(self, first: date, last: date) -> Measurements:
        wanted = days.between(first, last)
        self._held = {day: self._held[day] for day in wanted if day in self._held}
        for run in days.runs({*wanted} - {*self._held}):
            read = self.source(run[0], run[-1])
            self._held |= {day: read[index] for index, day in enumerate(run)}
        return Measurements.stack([self._held[day] for day in wanted])


@dataclass(frozen=True)
class Candidate:
    """`learnt_from` describes the training data, and is empty for a baseline."""

    name: str
    filler: Filler
    learnt_from: Sequence[dict[str, Any]] = ()


def has_learnt(learnt_from: Sequence[dict[str, Any]], grid: Grid, day: date) -> bool:
    """The instrument is ignored, since all see the same plumes on the same day and ground."""
    return any(
        data["first_day"] <= str(day) <= data["last_day"] and Grid(**data["grid"]).overlaps(grid)
        for data in learnt_from
    )


def gdal_fill(day: Floats) -> Floats:
    from rasterio.fill import fillnodata  # noqa: PLC0415

    # The search reaches across the whole map, so that no gap is left.
    return np.asarray(fillnodata(day.copy(), np.isfinite(day), max_search_distance=sum(day.shape)))


def barnes_candidate(daily: DailySeries) -> Candidate:
    degrees = _COARSE_BARNES_SCALES_DEGREES if daily.is_coarse else _BARNES_SCALES_DEGREES
    return Candidate(BARNES, Filler(Barnes(tuple(x / daily.grid.lat_step for x in degrees)), None))


def baseline_candidates(daily: DailySeries) -> list[Candidate]:
    return [
        Candidate("GDAL fillnodata", Filler(DayByDay(gdal_fill), None)),
        barnes_candidate(daily),
    ]


def home_candidate(home: Home, method: ModelAndPrior) -> Candidate:
    learnt_from = registry.training_data(path_of(home, method.model))
    return Candidate(method.model, load_filler(home, method), learnt_from)


def trained_candidates(paths: Sequence[Path], daily: DailySeries) -> list[Candidate]:
    candidates = []
    for name, path in {model_name(path): path for path in paths}.items():
        model, data = registry.load(path), registry.training_data(path)
        if daily.prior:
            candidates.append(
                Candidate(name, Filler(model, model.reduce_prior(daily.prior.rgb)), data)
            )
        candidates.append(Candidate(f"{name}, no prior", Filler(model, None), data))
    return candidates


@dataclass(frozen=True)
class Plan:
    """A day on which nothing can be scored has no trial."""

    days: list[date]
    trials: Iterator[tuple[date, Trial]]

    def within(self, cells: NDArray[np.bool_]) -> Plan:
        """Only these cells are scored, though the models still see the whole grid."""
        outside = np.where(cells, 0, np.nan).astype(np.float32)
        return Plan(self.days, ((x, replace(y, truth=y.truth + outside)) for x, y in self.trials))


def plan_trials(
    daily: DailySeries,
    candidates: Sequence[Candidate],
    period: tuple[date | None, date | None] = (None, None),
    truth: DailySeries | None = None,
    seed: int = 0,
) -> Plan:
    """By default, plans the days that `truth` holds, or the last tenth of the measured days."""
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
    scored = _not_learnt(asked, daily, candidates, all_needed=first is not None)
    lead_days = max(candidate.filler.model.history_days for candidate in candidates)
    read = SlidingReader(daily.read)
    shown = ((day, read(day - lead_days * days.ONE_DAY, day)) for day in scored)
    trials = _against_truth(shown, truth) if truth else _under_gaps(shown, daily, measured, seed)
    return Plan(scored, trials)


def _check_alike(daily: DailySeries, truth: DailySeries) -> None:
    if truth.grid != daily.grid:
        raise No2fillError(f"{truth.name} is on another grid ({truth.grid}) than {daily.name}")
    if len({daily.quantity, truth.quantity} - {None}) > 1:
        raise No2fillError(
            f"{daily.name} holds the {daily.quantity} column, and {truth.name} the {truth.quantity}"
        )


def _not_learnt(
    asked: list[date], daily: DailySeries, candidates: Sequence[Candidate], all_needed: bool
) -> list[date]:
    for candidate in candidates:
        learnt = [day for day in asked if has_learnt(candidate.learnt_from, daily.grid, day)]
        if learnt and (all_needed or learnt == asked):
            raise No2fillError(
                f"the model of the row {candidate.name!r} was trained on this ground from "
                f"{learnt[0]} to {learnt[-1]}, so its score there would mean nothing; "
                "score it on later days"
            )
        asked = sorted({*asked} - {*learnt})
    return asked


def _under_gaps(
    whole: Iterator[tuple[date, Measurements]],
    daily: DailySeries,
    measured: Sequence[date],
    seed: int,
) -> Iterator[tuple[date, Trial]]:
    """Each day is hidden under the gaps of another of `measured`, chosen at random."""
    for day, shown in whole:
        random = np.random.default_rng([seed, day.toordinal()])
        others = (measured[int(x)] for x in random.permutation(len(measured))[:_TRIES_PER_DAY])
        covers = (np.isnan(daily.read(other, other).no2[0]) for other in others)
        if trial := Trial.under_first_cover(shown, covers, daily.footprint_cells):
            yield day, trial


def _against_truth(
    whole: Iterator[tuple[date, Measurements]], truth: DailySeries
) -> Iterator[tuple[date, Trial]]:
    """Nothing more is hidden. Measurements that all repeat the truth are not scored."""
    for day, shown in whole:
        known = truth.read(day, day).no2[0]
        in_both = np.isfinite(shown.no2[-1] + known)
        is_repeated = np.array_equal(shown.no2[-1, in_both], known[in_both])
        yield day, Trial(shown, np.where(in_both & is_repeated, np.float32("nan"), known))


@dataclass(frozen=True)
class Sample:
    day: date
    shown: Floats
    filled: dict[str, Floats]
    truth: Floats


@dataclass(frozen=True)
class Results:
    """The samples are the days with the most scored cells, whatever their errors."""

    days: list[date]
    days_asked: int
    errors: dict[str, Errors]
    samples: list[Sample]

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        return {name: each.scores() for name, each in self.errors.items()}


def evaluate(candidates: Sequence[Candidate], plan: Plan, on_step: OnStep) -> Results:
    errors, scored, samples = {each.name: Errors() for each in candidates}, [], list[Sample]()
    for day, trial in plan.trials:
        if not np.isfinite(trial.truth).any():
            continue
        sample = Sample(day, trial.shown.no2[-1].copy(), {}, trial.truth)
        for candidate in candidates:
            filler, name = candidate.filler, candidate.name
            sample.filled[name] = errors[name].score(filler.model, filler.reduced_prior, trial)
        scored.append(day)
        on_step("Days scored", len(scored), len(plan.days))
        samples = heapq.nlargest(_SAMPLES, [*samples, sample], lambda x: np.isfinite(x.truth).sum())
    if not scored:
        raise No2fillError(
            "no cell could be scored: the series needs gaps of a cloud's size to hide cells "
            "under, or a truth that has values in its gaps, and a zone must hold some of them"
        )
    return Results(scored, len(plan.days), errors, samples)
