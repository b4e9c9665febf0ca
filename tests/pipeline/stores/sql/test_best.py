"""The best estimate in SQL, and the sigma that it gives to means."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from models.interface import Maps
from tests.support.files import DAY, SMALL, day, netcdf
from tests.support.jobs import ingest
from tests.support.publishing import put, varied
from tests.support.recovering import problems
from tests.support.service import rows
from tests.support.simulated import town_days

PLAIN = varied()
MAPS = replace(
    PLAIN,
    sigma=np.where(PLAIN.observed, np.float32("nan"), PLAIN.sigma),
    best=PLAIN.no2 - np.float32(3e14) * PLAIN.observed,
    best_sigma=np.where(PLAIN.observed, np.float32(4e14), PLAIN.sigma),
)


@pytest.fixture
def published(stores):
    put(stores, DAY, MAPS)
    return stores.home


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(
    st.integers(0, SMALL.rows - 1), st.integers(0, SMALL.columns - 1), st.sampled_from([0, -0.05])
)
def test_a_point_has_its_cells_best_estimate_and_its_mean_a_sigma(published, row, column, shift):
    place = {
        "lon": float(SMALL.lons[column] + shift),
        "lat": float(SMALL.lats[row] - shift),
        "day": DAY,
    }
    query = (
        "select no2, sigma, observed, best, best_sigma from no2.at_point(:lon, :lat, :day, :day)"
    )
    found = np.array(rows(published, query, **place)[0], np.float32)
    np.testing.assert_array_equal(found, list(vars(MAPS[row, column]).values()))
    ((sigma,),) = rows(
        published, "select sigma from no2.point_mean(:lon, :lat, :day, :day)", **place
    )
    assert sigma == pytest.approx(
        5e14 if MAPS.observed[row, column] else MAPS.sigma[row, column], 1e-4
    )


def test_means_of_a_file_with_no_errors_have_a_sigma_and_days_tell_their_history(home, tmp_path):
    seen = town_days(6)[1]
    seen[2] = np.nan
    ingest(home, netcdf(tmp_path / "a.nc", seen))
    period, area = {"first": DAY, "last": day(5)}, "st_makeenvelope(-10, 31, -6, 34)"
    ((sigma,),) = rows(home, f"select sigma from no2.area_mean({area}, :first, :last)", **period)
    assert 1e12 < sigma < 5e14
    query = "select st_count(no2.mean_map(:first, :last), 2)"
    assert rows(home, query, **period) == [(seen[0].size,)]
    query = "select array_agg(measured_history_days order by day) from no2.days"
    assert rows(home, query) == [([0, 1, 2, 3, 4],)]
    assert problems(home) == []
    rows(home, "update no2.best_blocks set best[1] = 0")
    assert problems(home) != []


def test_with_no_best_estimate_the_noise_is_the_scatter_of_the_measurements(stores):
    noisy = np.random.default_rng(0).normal(2e15, 5e14, SMALL.shape).astype("f4")
    put(stores, DAY, Maps.of(noisy, noisy * np.nan, np.isfinite(noisy)))
    query = "select (st_summarystats(no2.mean_map(:day, :day), 2)).mean"
    assert rows(stores.home, query, day=DAY) == [(pytest.approx(5e14, 0.05),)]
    assert rows(stores.home, "select sigma from no2.at_point(-7, 33, :day, :day)", day=DAY) == [
        (None,)
    ]


@pytest.mark.parametrize(("value", "sigma"), [(0, 1e14), (5e15, 5e14)])
def test_equal_measurements_are_not_taken_to_be_exact(stores, value, sigma):
    level = np.full(SMALL.shape, value, "f4")
    put(stores, DAY, Maps.of(level, level * np.nan, np.isfinite(level)))
    query = "select sigma from no2.point_mean(-7, 33, :day, :day)"
    assert rows(stores.home, query, day=DAY) == [(pytest.approx(sigma, 1e-4),)]
