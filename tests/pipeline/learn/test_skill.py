import numpy as np
import pytest

from pipeline.core.grid import MOROCCO
from pipeline.learn import skill
from pipeline.learn.series import of_home
from pipeline.sync import open_stores
from tests.support import jobs
from tests.support.files import DAY, day, edited, granules, netcdf, uniform
from tests.support.jobs import measured
from tests.support.service import rows
from tests.support.simulated import field, town_days


def ingest(home, *paths, **options):
    jobs.ingest(home, *paths, **options)
    with open_stores(home.path) as stores:
        skill.score(stores, skill.unscored(stores))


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


def test_a_source_coarser_than_the_grid_gives_no_hidden_cell_away(home, tmp_path):
    """Each source cell is pure noise, so nothing honest can foretell it."""
    steps = {"lon_step": 0.5, "lat_step": 0.5, "columns": 18, "rows": 14}
    coarse = home.grid.model_copy(update=steps)
    noise = np.random.default_rng(0).normal(1.5e15, 1e15, (8, *coarse.shape))
    ingest(home, netcdf(tmp_path / "a.nc", noise, grid=coarse))
    assert of_home(home.path).footprint_cells == (4, 4)
    query = "select sqrt(sum(cells * rmse ^ 2) / sum(cells)) from no2.skill"
    assert rows(home, query)[0][0] > 1e15


@pytest.mark.parametrize(
    ("step", "shift", "expected"), [(0.1, 0, 0), (0.1, 0.05, 1), (0.02, 0.01, 0)]
)
def test_how_far_a_source_cell_reaches(home, tmp_path, step, shift, expected):
    corner = {"west": -11 + shift, "north": 35 + shift}
    grid = home.grid.model_copy(update=corner | {"lon_step": step, "lat_step": step})
    jobs.ingest(home, netcdf(tmp_path / "a.nc", [field()], grid=grid))
    assert of_home(home.path).footprint_cells == (expected, expected)
