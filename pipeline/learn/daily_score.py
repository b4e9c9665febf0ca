"""Scores maps on cells hidden in a copy of each day, and compares the satellites."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date

import numpy as np
import scipy
from numpy.typing import NDArray

from models import UNIT_MOLECULES_CM2, registry
from models.interface import Measurements, TileFiller, Typical
from models.scoring import Errors, Trial
from models.windows import Window, divide
from pipeline.core import days, workers
from pipeline.fill.filler import Filler, read_filler, with_history
from pipeline.home import kept_models
from pipeline.home.folder import Home
from pipeline.home.inputs import Input
from pipeline.home.journal import ModelAndPrior
from pipeline.learn.evaluation import barnes_candidate, has_learnt
from pipeline.learn.series import DailySeries, of_store
from pipeline.read import instruments
from pipeline.regrid.merge import Inputs, regrid_days
from pipeline.stores.map_store import MapStore

_HIDDEN_SHARE = 0.4
_LEAST_CLOUD_CELLS = 4
_COVERS_TRIED = 5
# A larger grid is scored on its best measured part, so that the score's cost has a limit.
_LARGEST_SIDE = 384

type Scores = dict[str, object]


def score_days(
    home: Home, methods: Mapping[date, ModelAndPrior], inputs: Inputs
) -> dict[date, Scores]:
    daily, store = of_store(home), MapStore(home)
    scores = {day: _between_satellites(home, day, inputs[day]) for day in methods}
    for method in set(methods.values()):
        learnt_from = registry.training_data(kept_models.path_of(home, method.model))
        own = [
            x for x in methods if methods[x] == method and not has_learnt(learnt_from, home.grid, x)
        ]
        filler = read_filler(home, method, workers.all_cores())
        parts, by_tile = divide(home.grid.shape, _LARGEST_SIDE, 0), defaultdict(list)
        for day in own:
            by_tile[_best_measured(store, parts, day)].append(day)
        for tile, some in by_tile.items():
            for stretch in days.runs(some, filler.model.history_days):
                for day, errors in _errors(store, daily, filler, tile, stretch):
                    scores[day] |= errors
    return scores


def _errors(
    store: MapStore, daily: DailySeries, filler: Filler, tile: Window, scored: Sequence[date]
) -> Iterator[tuple[date, Scores]]:
    models = filler.model, barnes_candidate(daily).filler.model
    period = with_history(scored, max(each.history_days for each in models))
    fillers = [TileFiller(x, tile, len(period), tile.cut(filler.reduced_prior)) for x in models]
    stream = store.stream(period, tile.with_margin, set(period), scored)
    for day, cells in zip(period, stream, strict=True):
        if day in scored and (trial := _trial(day, cells, daily.footprint_cells)):
            today, errors = trial.shown[-1], [Errors() for _ in fillers]
            for own, each in zip(errors, fillers, strict=True):
                own.add_trial(each.fill(today, Typical.of(today.no2)), trial)
            yield day, _as_columns(*(each.scores() for each in errors))
        for each in fillers:
            each.remember(cells.no2)


def _best_measured(store: MapStore, parts: Sequence[Window], day: date) -> Window:
    if len(parts) == 1:
        return parts[0]
    return max(parts, key=lambda x: np.isfinite(store.read("measured", [day], x.core)).sum())


def _trial(day: date, cells: Measurements, footprint_cells: tuple[int, int]) -> Trial | None:
    random, shape = np.random.default_rng(day.toordinal()), cells.no2.shape
    covers = (_clouds(shape, footprint_cells, random) for _ in range(_COVERS_TRIED))
    return Trial.under_first_cover(Measurements.stack([cells]), covers, footprint_cells)


def _as_columns(own: Mapping[str, float], baseline: Mapping[str, float]) -> Scores:
    in_units = {
        "mae": own["mae"],
        "rmse": math.sqrt(own["mse"]),
        "bias": own["bias"],
        "baseline_mae": baseline["mae"],
        "baseline_rmse": math.sqrt(baseline["mse"]),
    }
    counts: Scores = {"cells": own["cells"], "within_90": own.get("within_90")}
    return counts | {name: value * UNIT_MOLECULES_CM2 for name, value in in_units.items()}


def _clouds(
    shape: tuple[int, ...], footprint_cells: tuple[int, int], random: np.random.Generator
) -> NDArray[np.bool_]:
    """The clouds are synthetic, so that every day has some, and all days get the same kind."""
    cells = max(*footprint_cells, _LEAST_CLOUD_CELLS)
    noise = np.fft.rfft2(random.normal(size=shape))
    field = np.fft.irfft2(scipy.ndimage.fourier_gaussian(noise, cells, shape[1]), shape)
    return np.asarray(field < np.quantile(field, _HIDDEN_SHARE))


def _between_satellites(home: Home, day: date, inputs: Sequence[Input]) -> Scores:
    names = sorted({each.satellite for each in inputs if each.satellite})[-2:]
    if not names[1:]:
        return {}
    older, newer = (
        cells.no2
        for granules in ([x for x in inputs if x.satellite == name] for name in names)
        for _, cells, _ in regrid_days(home, {day: granules}, instruments.of_home(home))
    )
    difference = (newer - older)[np.isfinite(newer - older)].astype(np.float64)
    row: Scores = {
        "satellites": " minus ".join(reversed(names)),
        "satellite_cells": difference.size,
    }
    if difference.size:
        row["satellite_difference"] = float(difference.mean())
        row["satellite_rms"] = math.sqrt(np.square(difference).mean())
    return row
