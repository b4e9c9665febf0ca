"""Keeps `no2.skill` up to date with the scores of the latest maps."""

from datetime import date

from sqlalchemy import text

from pipeline.core import workers
from pipeline.day import Stores
from pipeline.home.journal import ModelAndPrior
from pipeline.learn.daily_score import score_days
from pipeline.stores import catalogue

# A score costs several fills, so only the last days of a long backfill are scored.
_LATEST_DAYS = 14
_ERRORS = ("mae", "rmse", "bias", "within_90", "baseline_mae", "baseline_rmse")
_SATELLITES = ("satellites", "satellite_cells", "satellite_difference", "satellite_rms")
_COLUMNS = ("day", "model", "cells", *_ERRORS, *_SATELLITES)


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
    insert = text(f"""
        insert into no2.skill ({", ".join(_COLUMNS)}, map_updated_at)
        select :{", :".join(_COLUMNS)}, updated_at from no2.days where day = :day
    """)  # noqa: S608
    with stores.engine.connect() as connection:
        inputs = catalogue.inputs_of(connection, [*methods])
    with workers.borrowed() as worker:
        scores = worker.call(score_days, stores.home.without_secrets(), methods, inputs)
    with stores.engine.begin() as connection:
        for day, found in scores.items():
            known = {"day": day, "model": methods[day].model, "cells": 0}
            row = dict.fromkeys(_COLUMNS) | known | found
            connection.execute(text("delete from no2.skill where day = :day"), row)
            connection.execute(insert, row)
