import numpy as np
import pytest

from pipeline.core.grid import MOROCCO
from tests.support.files import DAY, day, edited, granules, netcdf, uniform
from tests.support.ingesting import ingest, measured
from tests.support.service import rows
from tests.support.simulated import town_days

pytestmark = pytest.mark.usefixtures("prefect")


def test_the_latest_days_are_scored_and_keep_all_their_measurements(home, tmp_path):
    _, seen = town_days(20)
    ingest(home, netcdf(tmp_path / "a.nc", seen))
    assert rows(home, "select day from no2.skill order by 1") == [(day(x),) for x in range(6, 20)]
    query = "select min(cells), avg(mae), avg(baseline_mae), avg(within_90) from no2.skill"
    ((cells, mae, baseline, within_90),) = rows(home, query)
    # A score that had seen the hidden cells would be below their noise.
    assert 0.8e14 < mae < baseline < 3e14
    assert cells > 100
    assert 0.8 < within_90 <= 1
    np.testing.assert_array_equal(measured(home, day(19)), seen[19])

    before = rows(home, "select day, mae from no2.skill order by 1")
    ingest(home, netcdf(tmp_path / "b.nc", 2 * seen[19:], day(19)), revision=1)
    after = rows(home, "select day, mae from no2.skill order by 1")
    assert after[:-1] == before[:-1]
    assert after[-1][1] > before[-1][1]


def test_clouds_hide_both_satellites_whose_difference_is_stored(new_home, tmp_path):
    home, random = new_home(MOROCCO), np.random.default_rng(0)
    for path in granules(tmp_path / "plain", grid=MOROCCO):
        level = 1e15 if "METOPB" in path.name else 1.5e15
        flat = uniform(path, tmp_path / "flat" / path.name, level)
        edited(flat, tmp_path / "in" / path.name, NO2Tropo=lambda x: random.normal(x, 4e14))
    ingest(home, tmp_path / "in")
    ((when, names, difference, rms, rmse),) = rows(
        home, "select day, satellites, satellite_difference, satellite_rms, rmse from no2.skill"
    )
    assert (when, names) == (DAY, "Metop-C minus Metop-B")
    assert difference == pytest.approx(0.5e15, rel=0.1)
    assert rms > difference
    assert rmse > 2e14


def test_a_day_with_nothing_to_hide_is_noted_once(home, tmp_path):
    one_cell = np.full((1, *home.grid.shape), np.nan, np.float32)
    one_cell[0, 5, 5] = 1e15
    ingest(home, netcdf(tmp_path / "a.nc", one_cell))
    assert rows(home, "select cells, mae, satellites from no2.skill") == [(0, None, None)]
