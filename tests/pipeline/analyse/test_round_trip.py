"""Whatever no2fill writes, it reads back with the same measured cells."""

from datetime import timedelta

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from models.interface import Maps, Measurements
from pipeline.accept import inspect_gridded
from pipeline.analyse.export import export_geotiff, export_netcdf
from pipeline.core import days
from pipeline.core.grid import Grid
from pipeline.home.inputs import Options
from pipeline.stores.map_store import MAP_STORE
from pipeline.sync import open_stores
from tests.support.files import DAY, dataset, read_gridded
from tests.support.jobs import fill
from tests.support.publishing import created, put, write_measured

GRIDS = st.builds(
    Grid,
    west=st.sampled_from([-8.025, 0, 179]),
    north=st.sampled_from([36.025, 1, -40]),
    lon_step=st.sampled_from([0.05, 0.1, 1 / 12]),
    lat_step=st.sampled_from([0.05, 0.25]),
    columns=st.integers(2, 70),
    rows=st.integers(2, 40),
)
VALUES = {
    "continuous": lambda random, shape: random.normal(1e15, 1e15, shape),
    "coarse steps": lambda random, shape: random.integers(-1, 3, shape) * 3e14,
    "all zero": lambda _, shape: np.zeros(shape),
    "a patch of zeros": lambda random, shape: np.triu(random.normal(1e15, 1e15, shape)),
    "very low": lambda random, shape: random.choice([-4e16, -3e16, 1e15], shape),
}


@st.composite
def measured_days(draw):
    grid, random = draw(GRIDS), np.random.default_rng(draw(st.integers(0, 99)))
    spacing, measured = draw(st.sampled_from([1, 2, 31])), {}
    for number, kind in enumerate(
        draw(st.lists(st.sampled_from([*VALUES]), min_size=1, max_size=3))
    ):
        is_seen = random.random(grid.shape) < draw(st.sampled_from([0, 0.5, 1]))
        is_seen[0, 0] = True
        values = np.where(is_seen, VALUES[kind](random, grid.shape), np.nan)
        measured[DAY + timedelta(number * spacing)] = values.astype(np.float32)
    return grid, measured


def assert_reads_back(path, grid, measured):
    for day, no2 in measured.items():
        np.testing.assert_array_equal(read_gridded(path, grid, day).no2, no2)


@settings(max_examples=20)
@given(measured_days())
def test_a_filled_file(tmp_path_factory, case):
    (grid, measured), folder = case, tmp_path_factory.mktemp("fill")
    data = dataset([*measured.values()], grid=grid).assign_coords(
        time=np.array([*measured], "M8[ns]")
    )
    data.assign(observed=data.no2.notnull().astype("i1")).to_netcdf(folder / "in.nc")
    paths = folder / "in.nc", folder / "monthly 2020-01-01.nc"
    fill(*paths)
    assert_reads_back(paths[1], grid, measured)


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(case=measured_days(), name=st.sampled_from(["map", "monthly", "2020-01-01"]))
def test_exports_and_the_zarr_store(new_home, case, name):
    grid, measured = case
    home, first, last = new_home(grid), min(measured), max(measured)
    with open_stores(home.path) as stores:
        for day, no2 in measured.items():
            maps = Maps.of(np.nan_to_num(no2, nan=2e15), np.full_like(no2, 1e14), np.isfinite(no2))
            put(stores, day, maps)
            write_measured(created(home), {day: Measurements.of(no2)})
        with stores.engine.connect() as connection:
            export_netcdf(connection, home, first, last, home.path / f"{name}.nc")
            export_geotiff(connection, home, last, home.path / f"{name}.tif")
    assert_reads_back(home.path / f"{name}.nc", grid, measured)
    assert_reads_back(home.path / MAP_STORE, grid, measured)
    assert_reads_back(home.path / f"{name}.tif", grid, {last: measured[last]})


def test_an_export_that_reaches_into_the_future_is_accepted(stores):
    home, today = stores.home, days.now().date()
    ones = np.ones(home.grid.shape, np.float32)
    put(stores, today, Maps.of(ones * 1e15, ones * 1e14, ones > 0))
    with stores.engine.connect() as connection:
        export_netcdf(connection, home, today, today + timedelta(9), home.path / "a.nc")
    assert inspect_gridded(home, home.path / "a.nc", "a", Options())[1].days == [today]
