from datetime import timedelta

import numpy as np
import pytest

from pipeline.core.days import midnight
from pipeline.read import instruments
from tests.support.files import DAY, dataset, geotiff, granules
from tests.support.jobs import ingest, remove
from tests.support.service import rows
from tests.support.simulated import field


def hours(home):
    ((time,),) = rows(home, "select overpass_time from no2.days")
    return time and (time - midnight(DAY)) / timedelta(hours=1)


def timed(path, hour, no2=None, span_hours=None):
    data = dataset([field() if no2 is None else no2])
    data["time"] = data.time + np.timedelta64(round(60 * hour), "m")
    if span_hours:
        half = np.timedelta64(30 * span_hours, "m")
        data["time_bnds"] = ("time", "ends"), data.time.values[:, None] + [-half, half]
    data.to_netcdf(path)
    return path


def test_granules_give_the_mean_time_of_the_pixels_that_were_used(home, tmp_path):
    paths, screening = granules(tmp_path / "in"), home.settings.screening
    ingest(home, *paths)
    read = instruments.GOME2.reader.read_footprints
    times = np.concatenate([read(x, screening, home.grid).touching(home.grid).time for x in paths])
    expected = np.mean((times - np.datetime64(DAY)) / np.timedelta64(1, "h"))
    assert hours(home) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("hour", "span_hours", "expected"),
    [(0, None, None), (12, None, None), (13.5, None, 13.5), (13.5, 1, 13.5), (11.5, 23, None)],
)
def test_a_gridded_files_time_counts_unless_it_stands_for_the_day(
    home, tmp_path, hour, span_hours, expected
):
    ingest(home, timed(tmp_path / "a.nc", hour, span_hours=span_hours))
    assert hours(home) == expected


def test_the_middle_of_a_day_of_orbits_is_no_overpass(home, tmp_path):
    tags = {"start_time": "2025-05-31T23:10:00", "end_time": "2025-06-02T00:20:00"}
    path = geotiff(tmp_path / "a.tif", field(), tags=tags)
    ingest(home, path, units="molecules/cm2", instrument="OMI")
    assert hours(home) is None


def test_times_count_by_their_cells_and_follow_the_inputs(home, tmp_path):
    late = field(1)
    late[20:] = np.nan
    ingest(home, timed(tmp_path / "a.nc", 13), timed(tmp_path / "b.nc", 15, late))
    counts = [np.isfinite(each).sum() for each in (field(), late)]
    assert hours(home) == pytest.approx(np.average([13, 15], weights=counts), abs=1e-3)
    remove(home, "b.nc")
    assert hours(home) == 13


def test_a_new_time_alone_is_no_revision(home, tmp_path):
    ingest(home, timed(tmp_path / "a.nc", 0))
    ingest(home, timed(tmp_path / "b.nc", 13), revision=1)
    assert (hours(home), rows(home, "table no2.revisions")) == (13, [])
