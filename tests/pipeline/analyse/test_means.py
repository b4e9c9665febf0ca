"""Means and anomalies as files, and the monthly sums behind them."""

from datetime import date

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from rio_cogeo import cog_validate

from pipeline.analyse.means import Averaging, MeanMap
from pipeline.core.errors import BadInputError
from pipeline.core.periods import Period
from pipeline.operate.rebuild import rebuild
from pipeline.stores.database import open_database, snapshot
from pipeline.sync import open_stores, sum_months
from tests.support.archive import CITY, DAYS, GRID, maps_of, stacked, store
from tests.support.files import netcdf, read_gridded
from tests.support.jobs import ingest
from tests.support.publishing import put
from tests.support.recovering import problems
from tests.support.service import command, rows
from tests.support.simulated import field


def exported(home, folder, *arguments):
    command(home.path, "export", *arguments, folder / "out.tif")
    with rasterio.open(folder / "out.tif") as raster:
        return dict(zip(raster.descriptions, raster.read(), strict=True)), raster.tags()


def mean_map(home, days, **options):
    with open_database(home) as engine, snapshot(engine) as connection:
        return MeanMap.read(connection, GRID, days, Averaging(**options))


def test_a_mean_is_sqls_and_names_its_bands_units_and_period(archive, tmp_path):
    bands, tags = exported(archive, tmp_path, "2019-10")
    assert [*bands] == ["no2", "sigma", "days_observed", "days_mapped", "days_expected"]
    np.testing.assert_allclose(bands["no2"], stacked("2019-10").mean(0), 1e-6)
    np.testing.assert_array_equal(bands["days_observed"], stacked("2019-10", "observed").sum(0))
    in_sql = rows(archive, "select (st_dumpvalues(no2.mean_map('2019-10-01', '2019-10-31'))).*")
    np.testing.assert_array_equal([*bands.values()], [values for _, values in in_sql])
    assert (bands["days_mapped"][0, 0], bands["days_expected"][0, 0]) == (30, 31)
    assert (tags["period"], tags["last_day"], tags["provisional"]) == (
        "2019-10",
        "2019-10-31",
        "false",
    )
    with rasterio.open(tmp_path / "out.tif") as raster:
        assert raster.units == ("molecules cm-2",) * 2 + ("days",) * 3
    assert cog_validate(tmp_path / "out.tif", strict=True) == (True, [], [])


def test_provisional_days_and_filled_cells_count_only_as_asked(archive, tmp_path):
    assert exported(archive, tmp_path, "2019-11")[0]["days_mapped"][0, 0] == 27
    bands, tags = exported(archive, tmp_path, "2019-11", "--with-provisional")
    assert (bands["days_mapped"][0, 0], tags["provisional"]) == (30, "true")
    bands, _ = exported(archive, tmp_path, "2019-09-01", "2019-10-31", "--observed-only")
    no2, observed = (stacked("2019-09..2019-10", band) for band in ("no2", "observed"))
    np.testing.assert_allclose(bands["no2"], np.average(no2, 0, observed), 1e-6)
    refusal = command(archive.path, "export", "2019-11-28..2019-12", tmp_path / "a.tif", expect=1)
    assert "still provisional" in refusal.stderr


def test_an_anomaly_has_the_errors_of_both_means_but_not_of_their_common_days(archive, tmp_path):
    bands, tags = exported(archive, tmp_path, "2019-10", "--against", "2018-10")
    expected = stacked("2019-10").mean(0) - stacked("2018-10").mean(0)
    np.testing.assert_allclose(bands["no2_anomaly"], expected, atol=1e10)
    sigmas = (mean_map(archive, Period.parse(x).days).sigma for x in ("2019-10", "2018-10"))
    np.testing.assert_allclose(bands["sigma"], np.hypot(*sigmas), 1e-5)
    assert (tags["period"], tags["against"]) == ("2019-10", "2018-10")
    # These differ only by a day that has no map.
    periods = "2019-10-01..2019-10-19", "--against", "2019-10-01..2019-10-20"
    same, _ = exported(archive, tmp_path, *periods)
    assert (same["no2_anomaly"] == 0).all()
    assert (same["sigma"] == 0).all()


@pytest.mark.parametrize("periods", ["2019-10-01..2019-10-02", "2019-10-02 --against 2019-10-01"])
def test_a_mean_cannot_come_back_as_a_measurement(archive, tmp_path, periods):
    bands, _ = exported(archive, tmp_path, *periods.split())
    with pytest.raises(BadInputError, match="means over several days"):
        read_gridded(tmp_path / "out.tif", GRID, variable=next(iter(bands)))


@settings(max_examples=10)
@given(st.dates(date(2018, 7, 1), date(2019, 11, 20)), st.integers(31, 200))
def test_monthly_sums_change_no_mean(archive, first, length):
    period = Period(first, date.fromordinal(first.toordinal() + length))
    with open_database(archive) as engine, engine.connect() as connection:
        quick = MeanMap.read(connection, GRID, period.days, Averaging())
        assert connection.exec_driver_sql("delete from no2.summed_months").rowcount == 15
        plain = MeanMap.read(connection, GRID, period.days, Averaging())
    np.testing.assert_allclose([*vars(quick).values()], [*vars(plain).values()], 1e-6)
    np.testing.assert_allclose(quick.no2, stacked(str(period)).mean(0), 1e-6)


def test_a_summed_month_follows_its_days_at_once(new_home):
    august, held = DAYS[:31], "select cardinality(days) from no2.summed_months"
    with open_stores(new_home(GRID).path) as stores:
        home, maps = store(stores, august[1:]), [maps_of(day) for day in august]
        assert rows(home, held) == [(30,)]
        for changed in (0, 5):
            put(stores, august[changed], new := maps_of(date(2019, 10, 9 + changed)))
            maps[changed] = new
            for _ in range(2):
                expected = np.mean([each.no2 for each in maps], 0)
                np.testing.assert_allclose(mean_map(home, august).no2, expected, 1e-5)
                sum_months(stores)
            assert rows(home, held) == [(31,)]


def test_days_with_no_map_are_unmeasured_and_zone_days_are_in_order(archive):
    query = "select observed_share from no2.zone_means(:first, :last) where name = :name"
    shares = [
        rows(archive, query, name=CITY, **vars(Period.parse(each)))[0][0]
        for each in ("2018-08", "2018-07..2018-08", "2018-07")
    ]
    assert shares == pytest.approx([shares[0], shares[0] / 2, 0])
    listed = rows(archive, "select name, day from no2.zone_days")
    assert listed == sorted(listed)
    assert len(listed) == 4 * (len(DAYS) + 1)


def test_any_period_can_be_a_layer(new_home):
    with open_stores(new_home(GRID).path) as stores:
        home = store(stores, DAYS[:6])
    for period, table in (
        ("2018", "no2.mean_2018"),
        ("2018-08-02..2018-08-04", "no2.mean_2018_08_02_to_2018_08_04"),
    ):
        assert command(home.path, "layers", "add", period).stdout.strip() == table
        ((value,),) = rows(home, f"select st_value(rast, 1, 1, 1) from {table}")
        assert value == pytest.approx(stacked(period)[:6, 0, 0].mean())
    command(home.path, "layers", "remove", "2018-01..2018-12")
    assert home.record.layers == ["2018-08-02..2018-08-04"]


def test_a_run_sums_an_ended_month_and_verify_and_rebuild_cover_the_sums(home, tmp_path):
    ingest(home, netcdf(tmp_path / "a.nc", [field(0), field(1)], date(2025, 5, 31)))
    assert rows(home, "select month from no2.summed_months") == [(date(2025, 5, 1),)]
    assert problems(home) == []
    rows(home, "update no2.month_sums set no2[1] = 0 returning block")
    assert "monthly sums" in str(problems(home))
    with open_database(home) as engine:
        rebuild(engine, home, lambda *_: None)
    assert problems(home) == []
