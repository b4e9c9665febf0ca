import numpy as np
import pytest
import xarray as xr
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from pyproj import CRS, Transformer

from pipeline.core.grid import MOROCCO, Grid
from pipeline.home.inputs import Options
from pipeline.read.opening import open_gridded
from pipeline.regrid.cells import RegriddedFile
from tests.support.files import DAY, SMALL, geotiff, netcdf
from tests.support.simulated import field


def regrid(path, grid=SMALL):
    with open_gridded(path, Options(units="molecules/cm2"), None) as source:
        return RegriddedFile(source, grid).read(DAY)


def test_finer_cells_are_averaged_where_half_are_measured(tmp_path):
    fine = field(shape=SMALL.for_prior.shape)
    blocks = xr.DataArray(fine, dims=["y", "x"]).coarsen(y=4, x=4)
    cells = regrid(netcdf(tmp_path / "a.nc", [fine], grid=SMALL.for_prior))
    np.testing.assert_allclose(cells.no2, blocks.mean().where(blocks.count() >= 8), rtol=1e-5)


def test_a_global_grid_from_0_to_360_is_joined_at_greenwich(tmp_path):
    world = Grid(west=-0.5, north=90, lon_step=1, lat_step=1, columns=361, rows=180)
    values = np.broadcast_to(1e15 * (100 + (world.lons + 180) % 360 - 180), world.shape)
    cells = regrid(netcdf(tmp_path / "a.nc", [values], grid=world), MOROCCO)
    np.testing.assert_allclose(cells.no2[7], 1e15 * (100 + MOROCCO.lons.round()), rtol=1e-6)


@given(st.floats(0.03, 0.7), st.floats(0, 1), st.floats(0, 1))
def test_any_grid_conserves_the_total(tmp_path_factory, step, east, south):
    size = int(9 / step)
    grid = Grid(
        west=-13 + east, north=37 - south, lon_step=step, lat_step=step, columns=size + 4, rows=size
    )
    values = np.full(grid.shape, 1e15)
    values[size // 2, size // 2] += 5e15
    cells = regrid(netcdf(tmp_path_factory.mktemp("grid") / "a.nc", [values], grid=grid))
    excess = np.nansum(cells.no2.astype("f8") - np.float32(1e15)) * 0.1**2
    assert excess == pytest.approx(5e15 * step**2, rel=0.05)


@pytest.mark.parametrize("suffix", ["tif", "nc"])
def test_a_projected_file_lands_in_place(tmp_path, suffix):
    x, y = 2e5 + 5e3 * (np.arange(100) + 0.5), 3.9e6 - 5e3 * (np.arange(100) + 0.5)
    lon, lat = Transformer.from_crs(32629, 4326, always_xy=True).transform(*np.meshgrid(x, y))
    values, path = 1e15 * (lat + 2 * lon), tmp_path / f"20250601.{suffix}"
    if suffix == "tif":
        geotiff(path, values, crs="EPSG:32629", transform=Affine(5e3, 0, 2e5, 0, -5e3, 3.9e6))
    else:
        variables = {"no2": (("y", "x"), values, {"grid_mapping": "crs"})}
        xr.Dataset(variables | {"crs": ((), 0, CRS(32629).to_cf())}, {"x": x, "y": y}).to_netcdf(
            path
        )
    cells = regrid(path)
    expected = 1e15 * (SMALL.lats[:, None] + 2 * SMALL.lons)
    inside = cells.weight > 0.999
    assert inside.sum() > 2000
    assert abs(cells.no2 - expected)[inside].max() < 0.02e15
    assert np.isnan(cells.no2[:5]).all()
