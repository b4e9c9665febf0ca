import csv
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from benchmarks import shuffled_weeks
from pipeline.analyse.differences import HIGHER, LOWER, NOT_SIGNIFICANT, Differences
from pipeline.analyse.zone_series import Daily, ZoneSeries
from pipeline.core import days
from pipeline.core.grid import Grid
from pipeline.stores.database import snapshot
from pipeline.sync import open_stores
from tests.support.archive import CELLS, CITY, DAYS, GRID, HOSTILE, TOWN, stacked, store
from tests.support.jobs import ingest
from tests.support.service import command, rows


def compared(home, *arguments):
    lines = command(home.path, "compare", *arguments, "--csv").stdout.splitlines()
    return {row["zone"]: row for row in csv.DictReader(lines)}


def series(no2, start=0, fill_sigma=0.0):
    """The values are (days, zones), and the fill's error is independent from day to day."""
    when = [date(2019, 1, 1) + (start + n) * days.ONE_DAY for n in range(len(no2))]
    ones, mean = np.ones_like(no2), no2.mean(0)
    daily, sigma = Daily(no2, ones, fill_sigma * ones, ones, ones), fill_sigma / len(no2) ** 0.5
    return ZoneSeries([*map(str, mean)], when, daily, mean, *[sigma * ones[0]] * 2, *ones[[0, 0]])


def test_two_periods_have_sqls_means_and_an_interval_around_the_change(archive):
    found = compared(archive, "2019-11", "2018-11")
    query = "select name, no2, observed_share from no2.zone_means('2019-11-01', '2019-11-30')"
    for name, no2, share in rows(archive, query):
        row = found[f"'{name}" if name == HOSTILE else name]
        assert [float(row["no2"]), float(row["observed_share"])] == pytest.approx([no2, share])
        assert row["result"] == (HIGHER if name == TOWN else NOT_SIGNIFICANT)
    low, change, high = (float(found[TOWN][f"{x}_percent"]) for x in ("low", "difference", "high"))
    assert 85 < low < 100 < high < 115
    assert low < change < high


def test_the_table_says_plainly_what_it_cannot_show(archive):
    said = command(archive.path, "compare", "2019-11", "2018-11").stdout
    assert "In 3 of 4 zone(s) the difference is not significant" in said
    assert "Weather and the seasons are not removed" in said
    said = command(archive.path, "compare", "2019-11-01..2019-11-07", "2018-11").stdout
    assert said.count("too few days\n") == 4
    assert "% to " not in said


def test_the_weekends_days_are_an_option(archive):
    found = compared(archive, "2019-01..2019-09", "--weekend-days", "Friday,sat")
    assert float(found[CITY]["difference_percent"]) == pytest.approx(-40, abs=1)
    assert [found[x]["result"] for x in (CITY, TOWN)] == [LOWER, NOT_SIGNIFICANT]
    usual = compared(archive, "2019-01..2019-09", "--weekends")
    assert float(usual[CITY]["difference_percent"]) == pytest.approx(100 * (0.8 / 0.92 - 1), abs=1)


def test_filled_cells_can_be_left_out(archive):
    found = compared(archive, "2019-10", "2018-10", "--observed-only")
    no2, observed = (stacked("2019-10", x)[:, *CELLS[TOWN]] for x in ("no2", "observed"))
    assert float(found[TOWN]["no2"]) == pytest.approx(np.average(no2, None, observed), rel=1e-4)


def test_with_no_zones_the_whole_map_is_compared(new_home):
    with open_stores(new_home(GRID).path) as stores:
        home = store(stores, DAYS[:61], {})
    (row,) = compared(home, "2018-09", "2018-08").values()
    assert float(row["no2"]) == pytest.approx(stacked("2018-09").mean(), rel=0.01)
    assert (row["zone"], row["result"]) == ("Whole map", NOT_SIGNIFICANT)


@pytest.mark.parametrize(
    ("first", "second"),
    [(np.s_[:30], np.s_[60:90]), (np.s_[:30], np.s_[30:120]), (np.s_[100:130], np.s_[:365])],
    ids=["apart", "adjacent", "within"],
)
def test_the_interval_holds_a_true_change_when_neighbouring_days_are_alike(first, second):
    noise = np.random.default_rng(0).normal(size=(400, 1500))
    no2 = 1 + 0.2 * signal.lfilter([1], [1, -0.6], noise, axis=0)[-365:]
    mean, baseline = (series(no2[x], x.start or 0) for x in (first, second))
    found = Differences.between(mean, baseline)
    assert 0.92 < ((found.low_percent < 0) & (found.high_percent > 0)).mean() < 0.98


def test_the_fills_error_widens_the_interval_unless_it_recurs_in_both_periods():
    no2 = np.random.default_rng(0).normal(1, 0.05, (2, 30, 1))
    verdicts = []
    for error, recurs in ((0, False), (1, False), (0.2, True)):
        sides = series(1.2 * no2[0], 0, error), series(no2[1], 30, error)
        sides = [replace(x, fill_sigma=np.array([error])) if recurs else x for x in sides]
        verdicts += Differences.between(*sides).verdicts
    assert verdicts == [HIGHER, NOT_SIGNIFICANT, HIGHER]


def test_common_days_add_no_error_and_a_baseline_near_zero_gives_no_percent():
    no2 = np.ones((30, 1))
    found = Differences.between(series(no2, 0, 0.5), series(no2[:29], 0, 0.5))
    assert found.high_percent == pytest.approx(100 * 2.5 * 0.5 / 30, rel=0.6)
    found = Differences.between(series(no2, 0, 0.5), series(0.01 * no2, 30, 0.5))
    assert (found.verdicts, np.isnan(found.percent)) == ([HIGHER], [True])


@given(st.integers(0, 1000), st.integers(14, 60), st.floats(0.01, 2), st.floats(-1, 3))
def test_the_verdict_agrees_with_the_interval_and_with_the_other_order(seed, count, spread, level):
    no2 = np.random.default_rng(seed).normal(0, spread, (2, count, 5))
    sides = series(level + no2[0]), series(1 + no2[1], count)
    found, swapped = Differences.between(*sides), Differences.between(*sides[::-1])
    has_ends, verdicts = np.isfinite(found.low_percent), np.array(found.verdicts)
    np.testing.assert_array_equal(found.low_percent > 0, has_ends & (verdicts == HIGHER))
    np.testing.assert_array_equal(found.high_percent < 0, has_ends & (verdicts == LOWER))
    assert not ((found.percent < found.low_percent) | (found.percent > found.high_percent)).any()
    assert swapped.verdicts == [{HIGHER: LOWER, LOWER: HIGHER}.get(x, x) for x in found.verdicts]


def test_real_shuffled_weeks_seldom_differ_and_a_30_percent_change_is_found(
    shared, new_home, tmp_path
):
    with xr.open_dataset(shared / "accuracy/train/no2.nc") as whole:
        whole.sel(lat=slice(16, 0), lon=slice(96, 112)).to_netcdf(tmp_path / "part.nc")
    home = new_home(Grid.covering((96, 0, 112, 16), 0.25))
    ingest(home, tmp_path / "part.nc")
    with open_stores(home.path) as stores:
        year = shuffled_weeks.add_zones(stores, random := np.random.default_rng(0))
        with snapshot(stores.engine) as connection:
            for weeks, shuffles, least_found in ((4, 100, 0.15), (25, 25, 0.8)):
                splits = (
                    shuffled_weeks.shuffled(year, (weeks, weeks), random) for _ in range(shuffles)
                )
                found = [shuffled_weeks.findings(connection, split) for split in splits]
                by_chance, of_change = np.mean(found, (0, 2))
                print(f"{weeks} weeks: {by_chance:.1%} by chance, {of_change:.0%} of changes")
                assert 0.02 <= by_chance <= 0.08
                assert of_change >= least_found
