"""Scores a candidate, the current model and Barnes interpolation, and promotes a clear winner."""

from itertools import chain

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from models.interface import OnStep
from pipeline import days
from pipeline.database.queue import Method
from pipeline.evaluation import contest, entrants, trials
from pipeline.evaluation.contest import Results
from pipeline.filling import kept_models
from pipeline.home import Home
from pipeline.learning import verdicts
from pipeline.learning.lesson import Lesson
from pipeline.learning.verdicts import Verdict

_COVERS_PER_DAY = 4
_LEAST_SCORED_DAYS = 7
_LEAST_GAIN = 0.01
# The footprints' own noise is about three quarters of an MSE, and no model can lower that part.
_LEAST_GOME2_GAIN = _LEAST_GAIN / 4
_MOST_CHANCE = 0.05
_COVERAGE, _COVERAGE_TOLERANCE, _MOST_COVERAGE_LOST = 0.9, 0.03, 0.02


def score(lesson: Lesson, candidate: str, on_step: OnStep) -> Results:
    """All meet the same gaps, with the prior that their maps would have."""
    home, prior = lesson.home, lesson.daily.prior.name if lesson.daily.prior else None
    names = dict.fromkeys((candidate, lesson.current))
    field = [entrants.of_home(home, Method(name, prior)) for name in names]
    field.append(entrants.barnes(lesson.daily))
    period = lesson.exam_days[0], lesson.exam_days[-1]
    plans = (trials.plan(lesson.daily, field, period, seed=x) for x in range(_COVERS_PER_DAY))
    every = chain.from_iterable(plan.trials for plan in plans)
    return contest.run(field, trials.Plan(lesson.exam_days * _COVERS_PER_DAY, every), on_step)


def objection(
    results: Results, candidate: str, current: str, gain: float = _LEAST_GAIN
) -> str | None:
    """Why the candidate is no clear winner, if it is none."""
    if candidate == current:
        return "it is the current model already"
    if (scored := len({*results.days})) < _LEAST_SCORED_DAYS:
        return f"only {scored} day(s) could be scored"
    for rival in (current, entrants.BARNES):
        if shortfall := _shortfall(results, candidate, rival, gain):
            return shortfall
    # Cells share their errors, and so do the covers of one day. Only days count as draws.
    paired = (_daily_squared_errors(results, name) for name in (candidate, current))
    if not stats.wilcoxon(*paired, alternative="less").pvalue < _MOST_CHANCE:
        return f"its lead over {current} could be chance"
    coverage, before = (results.scores[x].get("within_90", 0) for x in (candidate, current))
    allowed = max(_COVERAGE_TOLERANCE, abs(before - _COVERAGE) + _MOST_COVERAGE_LOST)
    is_honest = abs(coverage - _COVERAGE) <= allowed
    return None if is_honest else f"its 90% interval holds {coverage:.0%}"


def _shortfall(results: Results, candidate: str, rival: str, gain: float) -> str | None:
    own, other = results.scores[candidate], results.scores[rival]
    if own["mse"] > (1 - gain) * other["mse"]:
        return f"its MSE is not {100 * gain:g}% below that of {rival}"
    if own["mae"] > other["mae"]:
        return f"its MAE is above that of {rival}"
    return None


def decide(lesson: Lesson, candidate: str, results: Results) -> Verdict:
    gain = _LEAST_GOME2_GAIN if lesson.daily.is_gome2 else _LEAST_GAIN
    refusal = objection(results, candidate, lesson.current, gain)
    with lesson.home.writing():
        home = Home.open(lesson.home.path)
        chosen = kept_models.configured(home), kept_models.current(home)
        if chosen != (lesson.parent, lesson.current):
            refusal = "another model was chosen while it was being made"
        verdict = Verdict(
            at=days.now(),
            candidate=candidate,
            rival=lesson.current,
            first_day=lesson.exam_days[0],
            last_day=lesson.exam_days[-1],
            scores=results.scores,
            refusal=refusal,
        )
        # First, so that no crash can leave a promotion unexplained.
        verdicts.add(home, verdict)
        if not refusal:
            kept_models.promote(home, kept_models.path_of(home, candidate))
    return verdict


def _daily_squared_errors(results: Results, name: str) -> NDArray[np.float64]:
    _, day_of_trial = np.unique([day.toordinal() for day in results.days], return_inverse=True)
    return np.bincount(day_of_trial, results.errors[name].sums["mse"]).astype(np.float64)
