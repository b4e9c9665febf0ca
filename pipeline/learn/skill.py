"""Scores the latest maps on cells hidden in a copy of each day, and compares the satellites."""

import math
from collections.abc import Iterable, Iterator
from datetime import date

import numpy as np
import scipy
from numpy.typing import NDArray
from sqlalchemy import text

from models import UNIT_MOLECULES_CM2
from models.interface import Measurements
from models.scoring import Trial
from pipeline.core import days
from pipeline.day import Stores
from pipeline.fill.filler import SlidingReader
from pipeline.home.journal import ModelAndPrior
from pipeline.learn.evaluation import (
    Candidate,
    Plan,
    barnes_candidate,
    evaluate,
    has_learnt,
    home_candidate,
)
from pipeline.learn.series import DailySeries, of_home
from pipeline.read import instruments
from pipeline.regrid.merge import regrid_days
from pipeline.stores import catalogue

# A score costs several fills, so only the last days of a long backfill are scored.
_LATEST_DAYS = 14
_HIDDEN_SHARE = 0.4
_LEAST_CLOUD_CELLS = 4
_COVERS_TRIED = 5
_ERRORS = ("mae", "rmse", "bias", "within_90", "baseline_mae", "baseline_rmse")
_SATELLITES = ("satellites", "satellite_cells", "satellite_difference", "satellite_rms")
_COLUMNS = ("day", "model", "cells", *_ERRORS, *_SATELLITES)

Row = dict[str, object]


def unscored(stores: Stores) -> dict[date, ModelAndPrior]:
    """Finds the latest days whose maps have changed since they were scored, if they ever were."""
    query = text("""
        select day, d.model, d.prior
        from (select * from no2.days order by day desc limit :count) d
        left join no2.skill s using (day)
        where s.map_updated_at is distinct from d.updated_at
            and day not in (select day from no2.pending)
        order by day
    """)
    with stores.engine.connect() as connection:
        rows = connection.execute(query, {"count": _LATEST_DAYS})
        return {row.day: ModelAndPrior(row.model, row.prior) for row in rows}


def score(stores: Stores, methods: dict[date, ModelAndPrior]) -> None:
    """Writes each day's scores to `no2.skill`. Call this under the writer lock."""
    daily = of_home(stores.home.path)
    insert = text(f"""
        insert into no2.skill ({", ".join(_COLUMNS)}, map_updated_at)
        select :{", :".join(_COLUMNS)}, updated_at from no2.days where day = :day
    """)  # noqa: S608
    models = {each: home_candidate(stores.home, each) for each in {*methods.values()}}
    barnes = barnes_candidate(daily)
    lead_days = max(each.filler.model.history_days for each in (barnes, *models.values()))
    for day, shown in _latest_first(daily, methods, lead_days):
        method = methods[day]
        row = dict.fromkeys(_COLUMNS) | {"day": day, "model": method.model, "cells": 0}
        row |= _errors(daily, day, shown, [models[method], barnes])
        row |= _between_satellites(stores, day)
        with stores.engine.begin() as connection:
            connection.execute(text("delete from no2.skill where day = :day"), row)
            connection.execute(insert, row)


def _latest_first(
    daily: DailySeries, scored: Iterable[date], lead_days: int
) -> Iterator[tuple[date, Measurements]]:
    """Yields each day with its history, latest first, because hiding cells alters shared arrays."""
    read = SlidingReader(daily.read)
    for run in days.runs(scored):
        window = read(run[0] - lead_days * days.ONE_DAY, run[-1])
        for index, day in reversed(list(enumerate(run))):
            yield day, window[index : index + lead_days + 1]


def _errors(daily: DailySeries, day: date, shown: Measurements, candidates: list[Candidate]) -> Row:
    if has_learnt(candidates[0].learnt_from, daily.grid, day):
        return {}
    random = np.random.default_rng(day.toordinal())
    covers = (_clouds(shown, daily.footprint_cells, random) for _ in range(_COVERS_TRIED))
    trial = Trial.under_first_cover(shown, covers, daily.footprint_cells)
    if trial is None:
        return {}
    results = evaluate(candidates, Plan([day], iter([(day, trial)])), lambda *_: None)
    own, baseline = results.scores.values()
    in_units = {
        "mae": own["mae"],
        "rmse": math.sqrt(own["mse"]),
        "bias": own["bias"],
        "baseline_mae": baseline["mae"],
        "baseline_rmse": math.sqrt(baseline["mse"]),
    }
    counts: Row = {"cells": own["cells"], "within_90": own.get("within_90")}
    return counts | {name: value * UNIT_MOLECULES_CM2 for name, value in in_units.items()}


def _clouds(
    shown: Measurements, footprint_cells: tuple[int, int], random: np.random.Generator
) -> NDArray[np.bool_]:
    """The clouds are synthetic, so that every day has some, and all days get the same kind."""
    cells = max(*footprint_cells, _LEAST_CLOUD_CELLS)
    field = scipy.ndimage.gaussian_filter(
        random.normal(size=shown.no2.shape[1:]), cells, mode="wrap"
    )
    return np.asarray(field < np.quantile(field, _HIDDEN_SHARE))


def _between_satellites(stores: Stores, day: date) -> Row:
    with stores.engine.connect() as connection:
        inputs = catalogue.inputs_of(connection, [day])[day]
    names = sorted({each.satellite for each in inputs if each.satellite})[-2:]
    if not names[1:]:
        return {}
    older, newer = (
        regrid_days(stores.home, {day: granules}, instruments.of_home(stores.home)).cells[day].no2
        for granules in ([x for x in inputs if x.satellite == name] for name in names)
    )
    difference = (newer - older)[np.isfinite(newer - older)].astype(np.float64)
    row: Row = {"satellites": " minus ".join(reversed(names)), "satellite_cells": difference.size}
    if difference.size:
        row["satellite_difference"] = float(difference.mean())
        row["satellite_rms"] = math.sqrt(np.square(difference).mean())
    return row
