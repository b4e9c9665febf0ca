from dataclasses import replace

import numpy as np
import pytest
import shapely

from models.baselines import DayByDay
from models.interface import Measurements, WithoutMemory
from pipeline.core.errors import No2fillError
from pipeline.core.grid import MOROCCO
from pipeline.core.settings import Screening
from pipeline.fill.filler import Filler
from pipeline.learn.evaluation import Candidate, baseline_candidates, evaluate, plan_trials
from pipeline.learn.series import DailySeries
from pipeline.read.gome2 import read_granule
from pipeline.read.granule import Footprints
from pipeline.regrid.swath import regrid_footprints
from tests.support.files import DAY, SMALL, day, edited, granules
from tests.support.simulated import field

ZERO = Candidate("zero", Filler(DayByDay(np.zeros_like), None))


def daily(fields, instrument="TROPOMI", grid=SMALL):
    def read(first, last):
        offsets = range((first - DAY).days, (last - DAY).days + 1)
        empty = np.full(grid.shape, np.nan, "f4")
        return Measurements.of(
            np.stack([fields[x] if 0 <= x < len(fields) else empty for x in offsets])
        )

    return DailySeries("a.nc", grid, instrument, [day(x) for x in range(len(fields))], read)


def learnt(last, instrument="TROPOMI", grid=SMALL):
    data = {"first_day": str(DAY), "last_day": str(day(last)), "instrument": instrument}
    return replace(ZERO, name="mine", learnt_from=[data | {"grid": grid.model_dump()}])


FIELDS = [field(seed) for seed in range(30)]


def test_the_last_tenth_is_hidden_under_other_days_gaps_and_earlier_days_stay_whole():
    series = daily(FIELDS)
    plan = plan_trials(series, baseline_candidates(series))
    assert plan.days == [day(27), day(28), day(29)]
    for offset, (_, trial) in zip((27, 28, 29), plan.trials, strict=True):
        np.testing.assert_array_equal(trial.shown.no2[-28:-1], FIELDS[offset - 27 : offset])
        seen, own = trial.shown.no2[-1], FIELDS[offset]
        np.testing.assert_array_equal(np.where(np.isnan(seen), trial.truth, seen), own)
        assert not (np.isfinite(seen) & np.isfinite(trial.truth)).any()
        assert not trial.shown.weight[-1][np.isnan(seen)].any()
        assert any((np.isnan(seen) == np.isnan(own + other)).all() for other in FIELDS)


def test_scores_are_means_over_all_hidden_cells():
    truth = [
        np.where(np.isnan(each), np.float32(3e15 * x), np.nan) for x, each in enumerate(FIELDS[:2])
    ]
    plan = plan_trials(daily(FIELDS), [ZERO], truth=daily(truth))
    scores = evaluate([ZERO], plan, lambda *_: None).scores["zero"]
    assert scores == {"cells": 5040, "mae": 1.5, "mse": 4.5, "bias": -1.5, "mae_polluted": 3}


def test_a_hidden_measurements_own_error_widens_the_interval():
    class ZeroWithinThree(DayByDay):
        def start(self, *_):
            return WithoutMemory(lambda no2: (np.zeros_like(no2), np.full_like(no2, 3e15)))

    candidate = Candidate("zero", Filler(ZeroWithinThree(None), None))

    def within(value, stated):
        series = daily([x * 0 + np.float32(value) for x in FIELDS])
        noisy = replace(
            series, read=lambda *x: replace(m := series.read(*x), sigma=m.no2 * 0 + stated)
        )
        results = evaluate([candidate], plan_trials(noisy, [candidate]), lambda *_: None)
        return results.scores["zero"]["within_90"]

    # 1.645 x 5 is 8.2.
    assert (within(8.1e15, 4e15), within(8.3e15, 4e15), within(8.1e15, np.nan)) == (1, 0, 0)


def test_cells_that_the_input_holds_are_never_scored_against_a_truth():
    plan = plan_trials(daily(FIELDS), [ZERO], truth=daily(FIELDS))
    with pytest.raises(No2fillError, match="no cell could be scored"):
        evaluate([ZERO], plan, lambda *_: None)


def test_no_model_is_scored_on_days_that_it_learnt():
    series = daily(FIELDS)
    assert plan_trials(series, [learnt(27)]).days == [day(28), day(29)]
    for candidate, period in ((learnt(29, "OMI"), (None, None)), (learnt(20), (day(20), None))):
        with pytest.raises(No2fillError, match="'mine' was trained on this ground"):
            plan_trials(series, [candidate], period)
    elsewhere = SMALL.model_copy(update={"west": 100})
    assert len(plan_trials(series, [learnt(29, grid=elsewhere)]).days) == 3


def test_an_empty_period_and_an_unlike_truth_are_refused():
    series = replace(daily(FIELDS), quantity="total")
    with pytest.raises(No2fillError, match="no measured day in that period"):
        plan_trials(series, [ZERO], (day(30), None))
    for truth, cause in (
        (daily(FIELDS, grid=MOROCCO), "another grid"),
        (replace(series, quantity="tropospheric"), "the total column, and a.nc the tropospheric"),
        (replace(series, days=[day(99)]), "that a.nc has too"),
    ):
        with pytest.raises(No2fillError, match=cause):
            plan_trials(series, [ZERO], truth=truth)


def test_a_long_empty_stretch_costs_no_day_its_trial():
    series = daily([*FIELDS[:10], *[FIELDS[0] * np.nan] * 400, *FIELDS[10:20]])
    assert len([*plan_trials(series, [ZERO], (day(410), None)).trials]) == 10


def test_no_footprint_of_any_overpass_is_both_shown_and_scored(tmp_path):
    overpasses = [
        edited(path, tmp_path / path.name, CloudFraction=np.zeros_like)
        for path in granules(tmp_path / "granules")
    ]
    footprints = Footprints.join([read_granule(x, Screening()).footprints for x in overpasses])
    measured = regrid_footprints(footprints, SMALL).no2
    cloudy = np.ones(SMALL.shape, "f4")
    cloudy[15:50, 20:70] = np.nan

    touching = footprints[np.isfinite(footprints.no2)].touching(SMALL)
    corners = np.stack(SMALL.to_cells(touching.lon, touching.lat), 2)
    rows, columns = np.indices(SMALL.shape)
    cells = shapely.box(columns, rows, columns + 1, rows + 1)
    reached = [shapely.intersects(each, cells) for each in shapely.polygons(corners)]

    def leaks(instrument):
        plan = plan_trials(daily([cloudy, measured], instrument), [ZERO], (day(1), None))
        ((_, trial),) = plan.trials
        shown, scored = np.isfinite(trial.shown.no2[-1]), np.isfinite(trial.truth)
        assert scored.sum() > 200
        return sum((x & shown).any() and (x & scored).any() for x in reached)

    assert leaks("GOME-2") == leaks("GOME2 ON METOP-B") == 0
    assert leaks("TROPOMI") > 20
