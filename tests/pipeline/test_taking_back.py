"""Removing inputs, correcting them with a revision, and warnings of likely mistakes."""

import re
from datetime import timedelta

import numpy as np
import pytest
import rasterio
import xarray as xr

from flows.report import IncompleteError
from pipeline.core.errors import HomeError
from pipeline.core.grid import Grid
from pipeline.home.inputs import KeptInputs
from pipeline.operate.rebuild import rebuild
from pipeline.stores.database import open_database
from tests.support.files import DAY, SMALL, dataset, day, edited, granules, netcdf
from tests.support.jobs import backfill, ingest, measured, poll, remove
from tests.support.recovering import assert_same, maps_of, problems
from tests.support.service import command, rows
from tests.support.simulated import field

WEST = Grid(**SMALL.model_dump() | {"columns": 40})


def at_hour(path, no2, hour):
    data = dataset([no2])
    data.assign_coords(time=data.time + np.timedelta64(timedelta(hours=hour))).to_netcdf(path)
    return path


def test_a_removal_gives_the_maps_of_a_home_that_never_had_the_file(new_home, tmp_path):
    first, wrong, last = (netcdf(tmp_path / f"{n}.nc", [field(n)], day(n)) for n in range(3))
    home, never = new_home(), new_home()
    ingest(home, first, wrong, last)
    ingest(never, first, last)
    with_it = maps_of(home)

    assert f"1 day(s) withdrawn, having no measurement left: {day(1)}" in remove(home, "1.nc")
    assert_same(maps_of(home), maps_of(never))
    assert rows(home, "select day, cause, withdrawn from no2.revisions order by day") == [
        (day(1), "removed 1.nc", True),
        (day(2), "removed 1.nc", False),
    ]
    assert xr.open_zarr(home.path / "no2.zarr").no2.sel(time=str(day(1))).isnull().all()
    assert next(home.path.glob("inputs/.removed/*/1.nc")).read_bytes() == wrong.read_bytes()
    with open_database(home) as engine:
        rebuild(engine, home, lambda *_: None)
    assert "0 new, 2 known" in ingest(home, home.path / "inputs")
    assert_same(maps_of(home), maps_of(never))
    assert problems(home) == []

    ingest(home, wrong)
    assert_same(maps_of(home), with_it)
    assert not list(home.path.glob("inputs/.removed/*"))


def test_a_removal_that_is_cut_short_is_found_and_finished(home, tmp_path):
    ingest(home, *(netcdf(tmp_path / f"{n}.nc", [field(n)], day(n)) for n in range(2)))
    (kept := KeptInputs(home)).set_aside(*kept.named(["1.nc"]))
    assert problems(home) == ["the database still has the removed input 1.nc"]
    ingest(home, tmp_path / "0.nc")
    assert (list(maps_of(home)), problems(home)) == ([DAY], [])


def test_an_unclear_or_unknown_name_removes_nothing(home, tmp_path):
    for n in range(2):
        (tmp_path / str(n)).mkdir()
        ingest(home, netcdf(tmp_path / str(n) / "a.nc", [field(n)], day(n)))
    for names, message in ((["a.nc"], "several inputs"), ([tmp_path / "0/a.nc", "b.nc"], "b.nc")):
        with pytest.raises(HomeError, match=f"nothing was removed: .*{message}"):
            remove(home, *names)
    remove(home, tmp_path / "0/a.nc")
    assert list(maps_of(home)) == [day(1)]


def test_a_removed_granule_is_not_fetched_again(
    home, stand_in, set_day, lasting_workers, new_database, monkeypatch
):
    set_day(0)
    poll(home)
    remove(home, *(entry.input.name for entry in KeptInputs(home).entries()))
    assert f"The removed inputs of {DAY} stay out" in backfill(home, DAY, DAY)
    assert maps_of(home) == {}
    monkeypatch.setenv("NO2FILL_DATABASE_URL", new_database())
    poll(home)
    assert maps_of(home) == {}


def test_removing_the_only_input_frees_the_instrument(home, tmp_path, external):
    path = netcdf(tmp_path / "a.nc", [field()], instrument=None)
    ingest(home, path, instrument="TROPMI")
    with pytest.raises(IncompleteError, match="inputs remove"):
        ingest(home, path, instrument="TROPOMI")
    (short_id,) = re.findall(r"^(\w+) +accepted", command(home.path, "inputs", "list").stdout, re.M)
    assert (
        "1 input(s) removed" in command(home.path, "inputs", "remove", short_id, **external).stdout
    )
    assert f"removed  {DAY}" in command(home.path, "inputs", "list").stdout
    ingest(home, path, instrument="TROPOMI")
    assert rows(home, "select d.instrument, h.instrument from no2.days d, no2.home h") == [
        ("TROPOMI", "TROPOMI")
    ]
    assert problems(home) == []


def test_a_higher_revision_replaces_the_ground_and_days_that_it_covers(home, tmp_path):
    ingest(home, netcdf(tmp_path / "a.nc", [field(n) for n in range(3)]))
    corrected = field(5)[:, :40]
    path = netcdf(tmp_path / "b.nc", [corrected, corrected * np.nan], grid=WEST)
    ingest(home, path, revision=1)
    np.testing.assert_array_equal(measured(home), np.hstack([corrected, field(0)[:, 40:]]))
    assert np.isnan(measured(home, day(1))[:, :40]).all()
    np.testing.assert_array_equal(measured(home, day(2)), field(2))
    remove(home, path)
    np.testing.assert_array_equal(measured(home), field(0))


def test_files_for_different_times_of_a_day_are_averaged(home, tmp_path):
    ingest(home, *(at_hour(tmp_path / f"{n}.nc", field(n), 9 + n) for n in range(3)))
    expected = xr.DataArray([field(n) for n in range(3)]).mean("dim_0")
    np.testing.assert_allclose(measured(home), expected, rtol=1e-6, atol=1e9)


def test_files_that_agree_where_they_overlap_count_once(home, tmp_path):
    part = netcdf(tmp_path / "part.nc", [field()[:, :40]], grid=WEST)
    ingest(
        home, netcdf(tmp_path / "a.nc", [field()]), part, at_hour(tmp_path / "b.nc", 3 * field(), 9)
    )
    np.testing.assert_allclose(measured(home), 2 * field(), rtol=1e-6)


@pytest.mark.parametrize("remedy", ["revision", "removal"])
def test_a_contradiction_is_refused_and_either_remedy_gives_the_new_file(home, tmp_path, remedy):
    old, new = (netcdf(tmp_path / f"{n}.nc", [field(n)]) for n in range(2))
    with pytest.raises(IncompleteError, match="1.nc: it contradicts 0.nc") as caught:
        ingest(home, old, new)
    np.testing.assert_array_equal(measured(home), field(0))
    assert "1.nc: it contradicts" in command(home.path, "status", expect=1).stdout
    revision, short_id = re.search(r"--revision (\d).*remove (\w+)", str(caught.value)).groups()
    if remedy == "removal":
        remove(home, short_id)
    ingest(home, new, revision=int(revision) if remedy == "revision" else None)
    np.testing.assert_array_equal(measured(home), field(1))
    assert "contradicts" not in command(home.path, "status", expect=1).stdout


@pytest.mark.parametrize(
    ("no2", "warning"),
    [
        (field(1), f"exactly the values of {day(1)}"),
        (6 * field(7), r"lies [56]\.\d times above"),
        (field(7) / 6, r"lies [56]\.\d times below"),
        (1.5 * field(7), None),
    ],
    ids=["repeat", "high", "low", "usual"],
)
def test_a_likely_mistake_is_accepted_with_a_warning(home, tmp_path, no2, warning):
    assert "Warning" not in ingest(home, netcdf(tmp_path / "a.nc", [field(n) for n in range(3)]))
    summary = ingest(home, netcdf(tmp_path / "b.nc", [no2], day(3)), quantity="tropospheric")
    np.testing.assert_array_equal(measured(home, day(3)), no2)
    assert bool(re.search(f"b.nc .*{warning}.*inputs remove", summary)) == bool(warning)
    assert ("Warning" in summary) == bool(warning)


def test_impossible_values_are_screened_out_and_counted(new_home, tmp_path):
    no2, home = field(gaps=0), new_home()
    no2[0, :4] = 9e18, -1e18, 6e16, -5e15
    assert "2 impossible value(s)" in ingest(home, netcdf(tmp_path / "a.nc", [no2]))
    no2[0, :2] = np.nan
    np.testing.assert_array_equal(measured(home), no2)
    command(home.path, "export", DAY, tmp_path / "a.tif")
    with rasterio.open(tmp_path / "a.tif") as raster:
        assert raster.tags()["screening"] == '{"quantity":"tropospheric"}'

    def spoil(values):
        values[values != -1] *= np.resize([1, -1e3, 1, 9e3, 1], np.count_nonzero(values != -1))
        return np.where(abs(values) > 3e16, np.sign(values) * 1e18, values)

    granule = edited(granules(tmp_path / "in")[1], tmp_path / "b.h5", NO2Tropo=spoil)
    home = new_home()
    assert "impossible value(s)" in ingest(home, granule)
    assert np.nanmax(abs(measured(home))) <= 3e16
    command(home.path, "export", DAY, tmp_path / "b.tif")
    with rasterio.open(tmp_path / "b.tif") as raster:
        assert "max_cloud_fraction" in raster.tags()["screening"]
