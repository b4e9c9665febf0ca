"""Which of a home's days a candidate learns from, and which are kept back to judge it."""

from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Self

from models import weights
from models.history.network import Corrector
from models.history.recipe import FINE_TUNING
from models.interface import TILE_CELLS, OnStep
from pipeline.daily import Daily, of_home
from pipeline.errors import NothingToLearnError
from pipeline.evaluation.entrants import has_learnt
from pipeline.filling import kept_models
from pipeline.home import Home
from pipeline.training.history import train_history

_LEAST_DAYS = 42
# Or a third of the days. In fewer, the noise of GOME-2 hides a real lead.
_EXAM_DAYS = 28
# Bounds the cost, however old the home is, and still covers every season twice.
_MOST_DAYS = 730


@dataclass(frozen=True)
class Lesson:
    """`parent` is the model of the settings, so one week's mistakes never pass to the next."""

    home: Home
    daily: Daily
    exam_days: list[date]
    parent: str
    current: str

    @classmethod
    def of(cls, home: Home) -> Self:
        if min(home.grid.shape) < TILE_CELLS:
            raise NothingToLearnError(f"learning needs {TILE_CELLS} x {TILE_CELLS} cells or more")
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
        lesson = cls(home, daily, measured[-min(_EXAM_DAYS, len(measured) // 3) :], *names)
        lesson._check_models()
        return lesson

    def train(self, steps: int, on_step: OnStep) -> str:
        """Returns the candidate's name among the home's models."""
        earlier = replace(self.daily, days=[x for x in self.daily.days if x < self.exam_days[0]])
        target = kept_models.folder(self.home) / "learning" / f"site{weights.SUFFIX}"
        recipe = replace(FINE_TUNING, steps=steps)
        train_history(earlier, target, recipe, on_step, self._path(self.parent))
        name = kept_models.keep(self.home, target)
        for made in (target, target.with_suffix(".json")):
            made.unlink()
        return name

    def _check_models(self) -> None:
        if not isinstance(weights.load_networks(self._path(self.parent)), Corrector):
            raise NothingToLearnError(
                f"the model of the settings, {self.parent}, is the paper's and cannot be fine-tuned"
            )
        for name in (self.parent, self.current):
            learnt = weights.training_data(self._path(name))
            if any(has_learnt(learnt, self.daily.grid, day) for day in self.exam_days):
                raise NothingToLearnError(
                    f"{name} was trained on some of the latest {len(self.exam_days)} days, "
                    "so there are none to judge a candidate on yet"
                )

    def _path(self, name: str) -> Path:
        return kept_models.path_of(self.home, name)
