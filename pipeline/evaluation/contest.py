"""Runs every entrant on every trial, by the code that fills the service's maps."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from models.interface import Floats, OnStep
from models.metrics import Errors
from pipeline.errors import No2fillError
from pipeline.evaluation.entrants import Entrant
from pipeline.evaluation.trials import Plan

_SAMPLES = 3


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


def run(entrants: Sequence[Entrant], plan: Plan, on_step: OnStep) -> Results:
    errors, scored, samples = {each.name: Errors() for each in entrants}, [], list[Sample]()
    for trial in plan.trials:
        if not np.isfinite(trial.truth).any():
            continue
        sample = Sample(trial.day, trial.shown.no2[-1].copy(), {}, trial.truth)
        for entrant in entrants:
            maps = entrant.filler.fill([trial.day], trial.read)[1][0]
            widened = replace(maps, sigma=np.hypot(maps.sigma, trial.truth_sigma, dtype=np.float32))
            errors[entrant.name].add(widened, trial.truth)
            sample.filled[entrant.name] = maps.no2
        scored.append(trial.day)
        on_step("Days scored", len(scored), len(plan.days))
        samples = heapq.nlargest(_SAMPLES, [*samples, sample], lambda x: np.isfinite(x.truth).sum())
    if not scored:
        raise No2fillError(
            "no cell could be scored: the series needs gaps of a cloud's size to hide cells "
            "under, or a truth that has values in its gaps"
        )
    return Results(scored, len(plan.days), errors, samples)
