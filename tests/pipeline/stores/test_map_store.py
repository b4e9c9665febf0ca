import warnings
from contextlib import suppress
from datetime import date

import numpy as np
import pytest
import xarray as xr
from fsspec.implementations.memory import MemoryFileSystem

from models.interface import Measurements
from pipeline.core.errors import HomeError
from pipeline.home.folder import Home
from pipeline.read.opening import grid_like
from pipeline.stores import zarr_store
from pipeline.stores.map_store import MapStore
from tests.support.files import SMALL, day
from tests.support.publishing import created, write_measured
from tests.support.simulated import field


def cells(seed):
    return Measurements(field(seed), field(seed) / 10, np.isfinite(field(seed)).astype("f4"))


def test_days_go_in_any_order_and_xarray_needs_no_options(tmp_path):
    maps = created(Home.open(tmp_path, SMALL))
    for offset in (5, 0, 9, 5):
        write_measured(maps, {day(offset): cells(offset)})
    with warnings.catch_warnings(action="error"):
        store = xr.open_zarr(tmp_path / "no2.zarr")
    assert store.indexes["time"].is_unique
    assert store.time[-1] == np.datetime64(day(9))
    assert store.measured.encoding["chunks"][1:] == (64, 64)
    assert store.no2.attrs["units"] == "molecules cm-2"
    np.testing.assert_array_equal(store.lat, SMALL.lats)
    for offset in (0, 5, 9):
        np.testing.assert_array_equal(store.measured.sel(time=str(day(offset))), field(offset))
    assert store.measured.sel(time=str(day(1))).isnull().all()


def test_a_read_may_pass_either_end(tmp_path):
    maps = created(Home.open(tmp_path, SMALL))
    write_measured(maps, {date(1995, 1, 1): cells(1)})
    read = maps.read_measured(date(1994, 12, 30), date(1995, 1, 3))
    np.testing.assert_array_equal(read.sigma[2], cells(1).sigma)
    assert np.isnan(read.no2[[0, 1, 3, 4]]).all()


def test_a_read_from_before_the_first_day_puts_each_day_in_its_place(tmp_path):
    maps = created(Home.open(tmp_path, SMALL))
    write_measured(maps, {day(5): cells(5)})
    assert np.isnan(maps.read_measured(day(0), day(3)).no2).all()
    write_measured(maps, {day(2): cells(2)})
    gap = field() * np.nan
    expected = [gap, gap, field(2), gap, gap, field(5), gap]
    np.testing.assert_array_equal(maps.read_measured(day(0), day(6)).no2, expected)


def test_an_unknown_protocol_names_the_setting(tmp_path, monkeypatch):
    monkeypatch.setenv("NO2FILL_ZARR_URL", "nosuch://bucket")
    with pytest.raises(HomeError, match="zarr_url"):
        created(Home.open(tmp_path, SMALL))


def test_a_store_under_a_url_refuses_another_home(tmp_path, monkeypatch):
    monkeypatch.setenv("NO2FILL_ZARR_URL", f"file://{tmp_path}/elsewhere")
    write_measured(created(Home.open(tmp_path / "one", SMALL)), {day(0): cells(0)})
    assert xr.open_zarr(tmp_path / "elsewhere/no2.zarr").measured[-1].notnull().any()
    with pytest.raises(HomeError, match="another home"):
        created(Home.open(tmp_path / "two", SMALL))


@pytest.mark.parametrize("steps", [*range(6), 20, 999])
def test_a_swap_in_a_bucket_that_is_cut_short_leaves_a_whole_store_or_a_new_one(
    tmp_path, monkeypatch, steps
):
    monkeypatch.setenv("NO2FILL_ZARR_URL", f"memory://{tmp_path.name}")
    home, left = Home.open(tmp_path, SMALL), iter(range(steps))
    write_measured(created(home), {day(0): cells(0)})
    MapStore(home).set_generation("old")
    write_measured(created(home, "aside.zarr"), {day(0): cells(1)})

    def cut_short(change):
        def changing(*arguments, **options):
            if next(left, None) is None:
                raise KeyboardInterrupt
            return change(*arguments, **options)

        return changing

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        for name in ("rm", "rm_file", "copy", "pipe_file", "cp_file"):
            patch.setattr(MemoryFileSystem, name, cut_short(getattr(MemoryFileSystem, name)))
        zarr_store.replace(home, "aside.zarr", "no2.zarr")
    maps = created(home)
    with zarr_store.open_owned(home, "no2.zarr") as group:
        np.testing.assert_array_equal(group["lat"][:], SMALL.lats)
    if maps.generation:
        np.testing.assert_array_equal(maps.read_measured(day(0), day(0)).no2[0], cells(0).no2)


@pytest.mark.parametrize("name", ["a#b", "a?b=c", "a%20b", "a|b", "a::b"])
def test_the_store_stays_inside_a_home_of_any_name(tmp_path, name):
    maps = created(Home.open(tmp_path / name, SMALL))
    write_measured(maps, {day(0): cells(0)})
    assert [path.name for path in tmp_path.iterdir()] == [name]
    np.testing.assert_array_equal(maps.read_measured(day(0), day(0)).no2[0], field(0))
    assert grid_like(tmp_path / name / "no2.zarr") == SMALL
