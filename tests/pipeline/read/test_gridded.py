"""One day, saved in the ways that users have it, must read the same."""

import numpy as np
import pytest
import rasterio
import xarray as xr
from affine import Affine

from pipeline.core.errors import BadInputError, NamedInputError
from pipeline.core.grid import MOROCCO, Grid
from pipeline.read.opening import grid_like
from tests.support.files import DAY, SMALL, dataset, geotiff, netcdf, read_gridded
from tests.support.simulated import field

MOL_M2 = 6.02214076e19
TAGS = {"units": "molecules/cm2"}


def with_values(data, values, **attributes):
    return data.assign(no2=(data.no2.dims, np.asarray(values), data.no2.attrs | attributes))


def bounded(data, start, stop, stamp):
    data = data.assign_coords(time=("time", [np.datetime64(stamp, "ns")], {"bounds": "bounds"}))
    data.time.encoding["units"] = "days since 2025-01-01"
    return data.assign(bounds=(("time", "ends"), np.array([[start, stop]], "datetime64[ns]")))


def start_and_stop(data, start, stop):
    ends = {"datetime_stop": stop, "datetime_start": start}
    return data.drop_vars("time").assign(
        {name: ("time", [np.datetime64(end, "ns")]) for name, end in ends.items()}
    )


def three_months(data):
    return data.isel(time=[0, 0, 0]).assign_coords(time=xr.date_range(DAY, periods=3, freq="MS"))


VARIANTS = {
    "as it is": lambda x: x,
    "south first": lambda x: x.sortby("lat"),
    "east first": lambda x: x.sortby("lon", ascending=False),
    "0..360": lambda x: x.assign_coords(lon=x.lon % 360).sortby("lon"),
    "transposed": lambda x: x.transpose("lon", "time", "lat"),
    "float32 axes": lambda x: x.assign_coords(
        lon=(x.lon % 360).astype("f4"), lat=x.lat.astype("f4")
    ),
    "other names": lambda x: x.rename(lat="Latitude", lon="Longitude", time="t", no2="NO2_trop"),
    "noon": lambda x: x.assign_coords(time=x.time + np.timedelta64(12, "h")),
    "scalar time": lambda x: x.isel(time=0),
    "dated by name": lambda x: x.isel(time=0, drop=True),
    "one level": lambda x: x.expand_dims(level=1),
    "no leap years": lambda x: x.convert_calendar("noleap"),
    "undeclared -9999": lambda x: with_values(x, x.no2.fillna(-9999)),
    "undeclared -1e30": lambda x: with_values(x, x.no2.fillna(-1.2676506e30)),
    "undeclared 0": lambda x: x.fillna(0),
    "valid range": lambda x: with_values(x, x.no2.fillna(-9e16), valid_range=[-1e16, 1e17]),
    "when it was made": lambda x: x.isel(time=0, drop=True).assign(
        made=np.datetime64("2026-05-05")
    ),
    "stamped at its end": lambda x: bounded(x, "2025-06-01", "2025-06-02", stamp="2025-06-02"),
    "start and stop": lambda x: start_and_stop(x, "2025-05-31T23:45", "2025-06-02T00:20"),
    "among others": lambda x: x.rename(no2="trop_no2").assign(clouds=x.no2 * 0, no2_count=x.no2),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_netcdf_variants_read_the_same(tmp_path, variant):
    path = tmp_path / "no2_20250601.nc"
    VARIANTS[variant](dataset([field(shape=MOROCCO.shape)], grid=MOROCCO)).to_netcdf(path)
    np.testing.assert_array_equal(read_gridded(path, MOROCCO).no2, field(shape=MOROCCO.shape))
    assert grid_like(path) == MOROCCO


def test_classic_netcdf_is_read_unless_truncated(tmp_path):
    path = tmp_path / "a.nc"
    dataset([field()]).to_netcdf(path, format="NETCDF3_CLASSIC")
    np.testing.assert_array_equal(read_gridded(path).no2, field())
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(BadInputError, match="damaged"):
        read_gridded(path)


def test_a_variable_in_a_group_takes_the_roots_axes(tmp_path):
    data = dataset([field()])
    xr.DataTree.from_dict({"/": data.drop_vars("no2"), "PRODUCT": data}).to_netcdf(
        tmp_path / "a.nc"
    )
    np.testing.assert_array_equal(read_gridded(tmp_path / "a.nc").no2, field())


@pytest.mark.parametrize(("unit", "factor"), [("mol m-2", MOL_M2), ("DU", 2.6867e16)])
def test_values_and_sigma_are_converted(tmp_path, unit, factor):
    data = dataset([field().astype("f8") / factor], units=unit)
    data.assign(no2_sigma=abs(data.no2) / 4, weight=data.no2 * 0 + 2).to_netcdf(tmp_path / "a.nc")
    cells = read_gridded(tmp_path / "a.nc")
    np.testing.assert_array_equal(cells.no2, field())
    np.testing.assert_allclose(cells.sigma, abs(field()) / 4, rtol=1e-6)
    np.testing.assert_array_equal(cells.weight, 2 * np.isfinite(field()))


def test_the_steps_of_one_day_are_averaged(tmp_path):
    hours = np.datetime64(DAY, "ns") + np.array([9, 11], "timedelta64[h]")
    dataset([field(0), field(1)]).assign_coords(time=hours).to_netcdf(tmp_path / "a.nc")
    expected = xr.DataArray([field(0), field(1)]).mean("dim_0")
    np.testing.assert_allclose(read_gridded(tmp_path / "a.nc").no2, expected, rtol=1e-6)


def test_filled_cells_do_not_come_back_as_measurements(tmp_path):
    data = dataset([field()])
    data.fillna(1e15).assign(observed=data.no2.notnull().astype("i1")).to_netcdf(tmp_path / "a.nc")
    np.testing.assert_array_equal(read_gridded(tmp_path / "a.nc").no2, field())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: with_values(x, x.no2, units=""), "states no unit; pass --units"),
        (lambda x: with_values(x, x.no2 / MOL_M2), "check the unit"),
        (lambda x: with_values(x, x.no2, units="mol/m2"), "check the unit"),
        (lambda x: x.expand_dims(level=2), "dimension 'level'"),
        (lambda x: x.assign_coords(time=[3]).isel(time=0, drop=True), "no date"),
        (lambda x: x.drop_isel(lat=[5, 6, 7]), "evenly spaced"),
        (lambda x: x.assign_coords(lon=x.lon + 100), "outside the grid"),
        (lambda x: x.assign_coords(lat=x.lat * 1e5), "not degrees"),
        (lambda x: x.drop_vars(["lat", "lon"]), "no variable on"),
        (lambda x: bounded(x, DAY, "2025-07-01", DAY), "bounds it holds means over several days"),
        (lambda x: start_and_stop(x, DAY, "2025-07-01"), "bounds it holds means"),
        (lambda x: x.assign_attrs(time_coverage_resolution="P1M"), "resolution it holds means"),
        (lambda x: with_values(x, x.no2, long_name="Monthly mean"), "'Monthly mean' it holds"),
        (three_months, "30 or more days apart"),
        (
            lambda x: xr.concat([x, x.assign_coords(time=x.time + np.timedelta64(7, "D"))], "time"),
            "7 or more days apart",
        ),
        (lambda x: x.assign_attrs(title="Mean over 2010-2017"), "holds means over several days"),
        (
            lambda x: x.assign_attrs(time_coverage_start="20250601", time_coverage_end="20250630"),
            "time_coverage_end it holds means",
        ),
        (lambda x: x.fillna(-3e16), "40% of its cells .* pass --nodata -"),
    ],
)
def test_netcdf_refusals_name_their_cause(tmp_path, change, message):
    change(dataset([field()])).to_netcdf(tmp_path / "a.nc")
    with pytest.raises(BadInputError, match=message):
        read_gridded(tmp_path / "a.nc")


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "empty"), (b"BUFR....", "BUFR"), (b"<html>", "not HDF5")]
)
def test_foreign_files_are_refused(tmp_path, content, message):
    (tmp_path / "a.nc").write_bytes(content)
    with pytest.raises(BadInputError, match=message):
        read_gridded(tmp_path / "a.nc")


def test_an_earth_engine_export_needs_its_unit(tmp_path):
    names = ["cloud_fraction", "tropospheric_NO2_column_number_density"]
    bands = [field(1), field().astype("f8") / MOL_M2]
    path = geotiff(tmp_path / "S5P_2025-06-01.tif", bands, names=names)
    np.testing.assert_array_equal(read_gridded(path, units="mol/m2").no2, field())
    with pytest.raises(BadInputError, match="--units"):
        read_gridded(path)


@pytest.mark.parametrize(
    ("values", "profile"),
    [
        (np.nan_to_num(field(), nan=-5), {"nodata": -5}),
        (np.nan_to_num(field(), nan=0), {"nodata": 0}),
        (np.nan_to_num(field(), nan=-np.inf), {}),
        (field()[::-1], {"transform": Affine(0.1, 0, -12, 0, 0.1, 29)}),
        (field(), {"transform": Affine(0.1, 0, 348, 0, -0.1, 36)}),
    ],
)
def test_geotiff_variants_read_the_same(tmp_path, values, profile):
    path = geotiff(tmp_path / "20250601.tif", values, tags=TAGS, **profile)
    np.testing.assert_array_equal(read_gridded(path).no2, field())
    assert grid_like(path) == SMALL


def test_packed_geotiffs_are_unpacked(tmp_path):
    packed = np.nan_to_num((field() - 1e15) / 1e12, nan=-32768).round().astype("i2")
    path = geotiff(tmp_path / "20250601.tif", packed, nodata=-32768)
    with rasterio.open(path, "r+") as raster:
        raster.scales, raster.offsets, raster.units = [1e12], [1e15], ["molec/cm2"]
    np.testing.assert_allclose(read_gridded(path).no2, field(), atol=6e11)


@pytest.mark.parametrize("marker", [-9999, -32767, -32768])
def test_undeclared_markers_are_found_before_unpacking(tmp_path, marker):
    packed = np.nan_to_num(field() / 1e13, nan=marker).round().astype("i2")
    with_values(dataset([field()]), [packed], scale_factor=np.float32(1e13)).to_netcdf(
        tmp_path / "a.nc"
    )
    with rasterio.open(geotiff(tmp_path / "20250601.tif", packed, tags=TAGS), "r+") as raster:
        raster.scales = [1e13]
    for name in ("a.nc", "20250601.tif"):
        np.testing.assert_allclose(read_gridded(tmp_path / name).no2, field(), atol=6e12)


def test_a_packed_minus_999_is_a_measurement_if_gaps_are_declared(tmp_path):
    stored = np.random.default_rng(0).integers(-1010, -990, field().shape)
    data = dataset([np.where(np.isnan(field()), np.nan, stored * 1e12)])
    data.no2.encoding = {"dtype": "i2", "scale_factor": 1e12, "_FillValue": -32768}
    data.to_netcdf(tmp_path / "a.nc")
    np.testing.assert_allclose(read_gridded(tmp_path / "a.nc").no2, data.no2[0], rtol=1e-6)


@pytest.mark.parametrize("name", ["sigma", "no2_sigma"])
def test_a_geotiffs_sigma_is_read(tmp_path, name):
    bands = [field(), abs(field()) / 4]
    path = geotiff(tmp_path / "20250601.tif", bands, tags=TAGS, names=["no2", name])
    np.testing.assert_array_equal(read_gridded(path).sigma, bands[1])


@pytest.mark.parametrize(
    "grid",
    [
        Grid(west=170, north=0, lon_step=0.5, lat_step=0.25, columns=40, rows=9),
        Grid(west=-180, north=90, lon_step=10, lat_step=10, columns=36, rows=18),
        Grid(west=5, north=50, lon_step=1 / 12, lat_step=1 / 12, columns=120, rows=60),
    ],
)
def test_any_regular_grid_can_be_copied(tmp_path, grid):
    data = dataset([field(shape=grid.shape)], grid=grid)
    data.assign_coords(lon=(data.lon + 180) % 360 - 180).sortby("lon").to_netcdf(tmp_path / "a.nc")
    found = grid_like(tmp_path / "a.nc")
    assert found.model_dump() == pytest.approx(grid.model_dump())
    np.testing.assert_array_equal(
        read_gridded(tmp_path / "a.nc", found).no2, field(shape=grid.shape)
    )


def test_an_oversized_file_is_refused_before_it_is_read(tmp_path):
    profile = {"crs": "EPSG:4326", "transform": SMALL.transform, "dtype": "uint8", "tiled": True}
    with rasterio.open(
        tmp_path / "20250601.tif", "w", "GTiff", 20_000, 20_000, 1, sparse_ok=True, **profile
    ):
        pass
    with pytest.raises(BadInputError, match="pass the limit"):
        read_gridded(tmp_path / "20250601.tif", units="DU")


def test_a_projected_file_is_no_grid(tmp_path):
    with pytest.raises(NamedInputError, match="a.tif: it is projected"):
        grid_like(geotiff(tmp_path / "a.tif", field(), crs="EPSG:3857"))
    assert grid_like(netcdf(tmp_path / "a.nc", [field()])) == SMALL
