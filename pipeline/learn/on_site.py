"""Fine-tunes a candidate on a home's own days, and promotes it if it clearly wins."""

from dataclasses import dataclass, replace
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from models import registry
from models.interface import OnStep
from models.training.series import LEAST_CELLS
from pipeline.core import days
from pipeline.core.errors import NothingToLearnError
from pipeline.home import kept_models
from pipeline.home.folder import Home
from pipeline.home.journal import ModelAndPrior
from pipeline.home.kept_models import Verdict, add_verdict
from pipeline.learn.evaluation import (
    BARNES,
    Plan,
    Results,
    barnes_candidate,
    evaluate,
    has_learnt,
    home_candidate,
    plan_trials,
)
from pipeline.learn.series import DailySeries, of_home
from pipeline.learn.training import train

_LEAST_DAYS = 42
# Up to a third of the days are test days. In fewer than this, GOME-2's noise hides a real gain.
_TEST_DAYS = 28
# This bounds the cost, however old the home is, and still covers every season twice.
_MOST_DAYS = 730

_COVERS_PER_DAY = 4
_LEAST_SCORED_DAYS = 7
_LEAST_GAIN = 0.01
# The footprints' own noise is about three quarters of an MSE, and no model can lower that part.
_LEAST_COARSE_GAIN = _LEAST_GAIN / 4
_SIGNIFICANCE_LEVEL = 0.05
_COVERAGE, _COVERAGE_TOLERANCE, _MOST_COVERAGE_LOST = 0.9, 0.03, 0.02


@dataclass(frozen=True)
class LearningData:
    """`parent` is the `model` setting's model, so one week's mistakes never pass to the next."""

    home: Home
    daily: DailySeries
    test_days: list[date]
    parent: str
    current: str

    @classmethod
    def of(cls, home: Home) -> Self:
        if min(home.grid.shape) < LEAST_CELLS:
            raise NothingToLearnError(f"learning needs {LEAST_CELLS} x {LEAST_CELLS} cells or more")
        measured: list[date] = []
        if home.record.contents:
            daily = of_home(home.path)
            daily = replace(daily, days=daily.days[-_MOST_DAYS:])
            measured = [day for day, _ in daily.measured()]
        if len(measured) < _LEAST_DAYS:
            raise NothingToLearnError(
                f"learning needs {_LEAST_DAYS} measured days, and the home has {len(measured)}"
            )
        names = kept_models.configured(home), kept_models.current(home)
        data = cls(home, daily, measured[-min(_TEST_DAYS, len(measured) // 3) :], *names)
        data._check_models()
        return data

    def train(self, steps: int, on_step: OnStep) -> str:
        """Returns the candidate's name among the home's models."""
        earlier = replace(self.daily, days=[x for x in self.daily.days if x < self.test_days[0]])
        target = kept_models.folder(self.home) / "learning" / f"site{registry.SUFFIX}"
        parent = self._path(self.parent)
        kind = registry.kind_of(parent)
        train(
            kind, replace(kind.fine_tuning, steps=steps), [earlier], target, on_step, parent=parent
        )
        name = kept_models.keep(self.home, target)
        for made in (target, target.with_suffix(".json")):
            made.unlink()
        return name

    def _check_models(self) -> None:
        if registry.kind_of(self._path(self.parent)).fine_tuning is None:
            raise NothingToLearnError(
                f"the model of the settings, {self.parent}, is of a kind that cannot be fine-tuned"
            )
        for name in (self.parent, self.current):
            learnt = registry.training_data(self._path(name))
            if any(has_learnt(learnt, self.daily.grid, day) for day in self.test_days):
                raise NothingToLearnError(
                    f"{name} was trained on some of the latest {len(self.test_days)} days, "
                    "so there are none to judge a candidate on yet"
                )

    def _path(self, name: str) -> Path:
        return kept_models.path_of(self.home, name)


def score_candidate(data: LearningData, candidate: str, on_step: OnStep) -> Results:
    """Scores it, the current model and Barnes under the same gaps, with the current prior."""
    home, prior = data.home, data.daily.prior.name if data.daily.prior else None
    names = dict.fromkeys((candidate, data.current))
    candidates = [home_candidate(home, ModelAndPrior(name, prior)) for name in names]
    candidates.append(barnes_candidate(data.daily))
    period = data.test_days[0], data.test_days[-1]
    plans = (plan_trials(data.daily, candidates, period, seed=x) for x in range(_COVERS_PER_DAY))
    every = chain.from_iterable(plan.trials for plan in plans)
    return evaluate(candidates, Plan(data.test_days * _COVERS_PER_DAY, every), on_step)


def objection(
    results: Results, candidate: str, current: str, gain: float = _LEAST_GAIN
) -> str | None:
    """Gives the reason not to promote the candidate, or None if it clearly wins."""
    if candidate == current:
        return "it is the current model already"
    if (scored := len({*results.days})) < _LEAST_SCORED_DAYS:
        return f"only {scored} day(s) could be scored"
    for rival in (current, BARNES):
        if shortfall := _shortfall(results, candidate, rival, gain):
            return shortfall
    # Errors within a day are correlated, across cells and covers, so each day is one sample.
    paired = (_daily_squared_errors(results, name) for name in (candidate, current))
    if not stats.wilcoxon(*paired, alternative="less").pvalue < _SIGNIFICANCE_LEVEL:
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


def decide(data: LearningData, candidate: str, results: Results) -> Verdict:
    gain = _LEAST_COARSE_GAIN if data.daily.is_coarse else _LEAST_GAIN
    refusal = objection(results, candidate, data.current, gain)
    with data.home.writer_lock():
        home = Home.open(data.home.path)
        chosen = kept_models.configured(home), kept_models.current(home)
        if chosen != (data.parent, data.current):
            refusal = "another model was chosen while it was being made"
        verdict = Verdict(
            at=days.now(),
            candidate=candidate,
            rival=data.current,
            first_day=data.test_days[0],
            last_day=data.test_days[-1],
            scores=results.scores,
            refusal=refusal,
        )
        # The verdict is written first, so that no crash can leave a promotion unexplained.
        add_verdict(home, verdict)
        if not refusal:
            kept_models.promote(home, kept_models.path_of(home, candidate))
    return verdict


def _daily_squared_errors(results: Results, name: str) -> NDArray[np.float64]:
    _, day_of_trial = np.unique([day.toordinal() for day in results.days], return_inverse=True)
    return np.bincount(day_of_trial, results.errors[name].sums["mse"]).astype(np.float64)
