"""What is scored: baselines and trained models, each with or without the prior."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.fill import fillnodata

from models import weights
from models.barnes import Barnes
from models.interface import Floats, Measurements
from pipeline.daily import Daily
from pipeline.database.queue import Method
from pipeline.filling.filler import Filler, load_filler
from pipeline.filling.kept_models import model_name, path_of
from pipeline.grid import Grid
from pipeline.home import Home

BARNES = "Barnes interpolation"

_BARNES_SCALES_DEGREES = (2.0, 0.75, 0.25)
# Finer corrections would only copy a footprint's noise.
_GOME2_BARNES_SCALES_DEGREES = (2.4, 1.0)


@dataclass(frozen=True)
class Entrant:
    """`learnt_from` is the record of its training data, if it had any."""

    name: str
    filler: Filler
    learnt_from: Sequence[dict[str, Any]] = ()


def has_learnt(learnt_from: Sequence[dict[str, Any]], grid: Grid, day: date) -> bool:
    """Whatever the instrument: on one day over one ground, all see the same plumes."""
    return any(
        data["first_day"] <= str(day) <= data["last_day"] and Grid(**data["grid"]).overlaps(grid)
        for data in learnt_from
    )


@dataclass(frozen=True)
class DayByDay:
    """A model made of a function from one day with gaps to that day without them."""

    fill: Callable[[Floats], Floats]
    history_days: int = 0

    def reduce_prior(self, rgb: Floats) -> Floats:
        return rgb[:0]

    def estimate(self, days: Measurements, _: Floats | None, /) -> tuple[Floats, Floats]:
        value = np.stack([self.fill(day) if np.isfinite(day).any() else day for day in days.no2])
        return value, np.full_like(value, np.nan)


def gdal_fill(day: Floats) -> Floats:
    # The search reaches across the whole map, so that no gap is left.
    return np.asarray(fillnodata(day.copy(), np.isfinite(day), max_search_distance=sum(day.shape)))


def barnes(daily: Daily) -> Entrant:
    degrees = _GOME2_BARNES_SCALES_DEGREES if daily.is_gome2 else _BARNES_SCALES_DEGREES
    return Entrant(BARNES, Filler(Barnes(tuple(x / daily.grid.lat_step for x in degrees)), None))


def baselines(daily: Daily) -> list[Entrant]:
    return [Entrant("GDAL fillnodata", Filler(DayByDay(gdal_fill), None)), barnes(daily)]


def of_home(home: Home, method: Method) -> Entrant:
    learnt_from = weights.training_data(path_of(home, method.model))
    return Entrant(method.model, load_filler(home, method), learnt_from)


def trained(paths: Sequence[Path], daily: Daily) -> list[Entrant]:
    entrants = []
    for name, path in {model_name(path): path for path in paths}.items():
        model, data = weights.load(path), weights.training_data(path)
        if daily.prior:
            entrants.append(Entrant(name, Filler(model, model.reduce_prior(daily.prior.rgb)), data))
        entrants.append(Entrant(f"{name}, no prior", Filler(model, None), data))
    return entrants
