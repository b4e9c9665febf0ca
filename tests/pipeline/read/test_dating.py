"""A file's own statement of its times, and of whether it is a mean."""

import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from pipeline.core.errors import BadInputError
from pipeline.home.inputs import Options
from pipeline.read import dating
from pipeline.read.opening import open_gridded
from tests.support.files import DAY, dataset, day, geotiff, read_gridded
from tests.support.simulated import field

FIELDS = np.array([field(seed) for seed in range(3)])
TAGS = {"units": "molec/cm2"}
ONE_DAY = {"time_coverage_start": "2025-06-01T00:00Z", "time_coverage_end": "2025-06-01T23:59Z"}


def saved(tmp_path, data, name="processed_2025-08-09.nc"):
    data.to_netcdf(tmp_path / name)
    return tmp_path / name


def assert_days(path, offsets, fields=FIELDS):
    with open_gridded(path, Options(), None) as source:
        assert list(source.steps_by_day) == [day(x) for x in offsets]
    for offset, no2 in zip(offsets, fields, strict=False):
        np.testing.assert_allclose(read_gridded(path, when=day(offset)).no2, no2, rtol=1e-6)


@pytest.mark.parametrize("states_valid_time", [True, False])
def test_a_forecast_is_of_its_valid_time(tmp_path, states_valid_time):
    data, hours = dataset(FIELDS).rename(time="forecast_reference_time"), np.array([27, 39])
    data["no2"] = data.no2 * xr.DataArray([0.5, 1.5], dims="forecast_period")
    data = data.assign_coords(forecast_period=("forecast_period", hours, {"units": "hours"}))
    data["no2"] = data.no2.transpose("forecast_period", ...).assign_attrs(TAGS)
    if states_valid_time:
        leads = xr.DataArray(hours.astype("m8[h]"), dims="forecast_period")
        data = data.assign_coords(valid_time=data.forecast_reference_time + leads)
    assert_days(saved(tmp_path, data), [1, 2, 3])


@pytest.mark.parametrize(
    "time",
    [
        ("time", [20250601.5, 20250602.5, 20250603.5], {"units": "day as %Y%m%d.%f"}),
        ("time", ["2025-06-01", "2025-06-02T09:30Z", "2025-06-04T00:30+01:00"]),
    ],
)
def test_times_that_xarray_does_not_decode_beat_the_name(tmp_path, time):
    data = dataset(FIELDS).assign_coords(time=time)
    assert_days(saved(tmp_path, data), [0, 1, 2])
    assert_days(saved(tmp_path, data.isel(time=[0])), [0])


@pytest.mark.skipif(not shutil.which("gdal_translate"), reason="GDAL's programs are not installed")
@pytest.mark.parametrize(("bands", "offsets"), [(["-b", "3"], [2]), ([], [0, 1, 2])])
def test_bands_that_gdal_copied_from_netcdf_keep_their_days(tmp_path, bands, offsets):
    data = dataset(FIELDS).assign_attrs(time_coverage_start=str(DAY), time_coverage_end=str(day(3)))
    data.lat.attrs["units"], data.lon.attrs["units"] = "degrees_north", "degrees_east"
    paths = saved(tmp_path, data), tmp_path / "2025-08-09.tif"
    subprocess.run(["gdal_translate", "-q", "-a_srs", "EPSG:4326", *bands, *paths], check=True)
    assert_days(paths[1], offsets, FIELDS[offsets])


def test_numbered_bands_need_their_dates(tmp_path):
    path = tmp_path / f"{DAY}.tif"
    assert_days(
        geotiff(path, FIELDS, tags=TAGS, names=[f"{x}_NO2_{day(x)}" for x in range(3)]), [0, 1, 2]
    )
    for names in (["no2"] * 3, ["no2", "no2_1", "no2_2"]):
        with pytest.raises(BadInputError, match="time steps with no dates"):
            read_gridded(geotiff(path, FIELDS, tags=TAGS, names=names))


@pytest.mark.parametrize(
    "title",
    [
        "Mean tropospheric NO2 2019-2024",
        "NO2 average, March 2021",
        "Six-year mean",
        "Median NO2 for 2021",
        "Winter mean",
        "Annual mean of daily NO2",
        "Time Averaged Map over 2021-03-01 - 2021-05-31",
        "no2_7day_running_mean",
        "no2_8daymean",
        "g4.timeAvgMap.20210301",
    ],
)
@pytest.mark.parametrize("inherited", [{}, ONE_DAY, {"time_coverage_resolution": "P1D"}])
def test_words_for_a_mean_outweigh_inherited_attributes(title, inherited):
    with pytest.raises(BadInputError, match="means over several days"):
        dating.time_of_single_map({"title": title} | inherited, f"{DAY}.nc")


@pytest.mark.parametrize(
    "attributes",
    [
        {"title": "Daily mean of tropospheric NO2 for 2025-06-01"},
        {"title": "g4.timeAvgMap.20250601-20250601"},
        {"title": "Average for 1 June 2025"},
        {"title": "Time Averaged Map over 2025-06-01"},
        {"title": "Daily NO2, 2025 edition", "cell_methods": "time: mean"},
        {"title": "Mean NO2", "cell_methods": "time: mean"} | ONE_DAY,
    ],
)
def test_the_mean_of_one_day_is_a_day(attributes):
    assert dating.time_of_single_map(attributes, f"{DAY}.nc").date() == DAY


def with_length(data):
    return data.assign(datetime_length=("time", [30.0], {"units": "days"}))


def with_unnamed_bounds(data):
    data.time.encoding["units"] = f"days since {DAY}"
    return data.assign(time_bnds=(("time", "side"), [[0.0, 30]]))


@pytest.mark.parametrize(
    ("steps", "change", "message"),
    [
        (3, lambda x: x.assign_attrs(history="cdo runmean,7 a b"), "runmean"),
        (3, lambda x: x.assign_attrs(title="Daily climatology"), "climatology"),
        (1, lambda x: x.assign_attrs(time_coverage_resolution="monthly"), "resolution"),
        (1, lambda x: x.assign_attrs(time_coverage_duration="P0000-01-00T00:00:00"), "duration"),
        (1, lambda x: x.assign(no2=x.no2.assign_attrs(cell_methods="time: mean")), "averaged"),
        (1, lambda x: x.assign(no2=x.no2.assign_attrs(GRIB_stepType="avgua")), "averaged"),
        (1, lambda x: x.rename(no2="no2_annual_mean"), "annual"),
        (1, with_length, "datetime_length"),
        (1, with_unnamed_bounds, "bounds"),
    ],
)
def test_other_signs_of_a_mean(tmp_path, steps, change, message):
    with pytest.raises(BadInputError, match=message):
        read_gridded(saved(tmp_path, change(dataset(FIELDS[:steps]))))


@given(st.datetimes(datetime(1995, 1, 1), datetime(2090, 1, 1), timezones=st.just(UTC)))  # noqa: DTZ001
def test_an_orbits_name_gives_its_sensing_time_and_a_periods_gives_none(time):
    sensed = time.replace(second=1, microsecond=0)
    later = sensed + timedelta(days=6)
    assert dating.time_in_name(f"{sensed:%Y%m%dT%H%M%S}_{later:%Y%m%dT%H%M}07.tif") == sensed
    assert dating.time_in_name(f"{sensed:%Y%m%dT%H%M%S}_{later:%Y%m%dT%H%M%S}.tif") is None
