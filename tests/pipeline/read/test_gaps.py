"""Zeros, `--nodata` and `--scale`."""

import numpy as np
import pytest
import rasterio
import xarray as xr

from pipeline.core.errors import BadInputError
from pipeline.read.gaps import Packing, are_likely_markers, meaning_of_zeros
from tests.support.files import dataset, geotiff, read_gridded
from tests.support.simulated import field

STEP = 5 * 6.02214076e13
COUNTS = {"units": "umol/m2", "scale": 5}
TAGS = {"units": "molecules/cm2"}


def counts(seed=0):
    """Steps so coarse that a tenth of the measurements are 0."""
    noise = np.random.default_rng(seed).normal(0, 1.5, field().shape)
    return (field(seed) / STEP / 2 + noise).round()


def integers(folder, values, gap, **profile):
    return geotiff(folder / "20250601.tif", np.nan_to_num(values, nan=gap).astype("i2"), **profile)


@pytest.mark.parametrize("profile", [{}, {"nodata": -9999}, {"nodata": np.nan}])
@pytest.mark.parametrize("gaps", [0.001, 0.03, 0.4, 0.99])
def test_zeros_in_continuous_data_are_gaps(tmp_path, gaps, profile):
    values = np.nan_to_num(field(gaps=gaps))
    values[:2, :9] = profile.get("nodata", 0)
    path = geotiff(tmp_path / "20250601.tif", values, tags=TAGS, **profile)
    expected = field(gaps=gaps)
    expected[:2, :9] = np.nan
    np.testing.assert_array_equal(read_gridded(path).no2, expected)


def test_a_day_of_zeros_in_floats_is_empty(tmp_path):
    dataset([np.zeros_like(field())]).to_netcdf(tmp_path / "a.nc")
    assert np.isnan(read_gridded(tmp_path / "a.nc").no2).all()


def test_zeros_in_coarse_steps_are_measurements(tmp_path):
    assert (counts() == 0).mean() > 0.05
    dataset([(counts() * STEP).astype("f4")]).to_netcdf(tmp_path / "a.nc")
    for cells in (
        read_gridded(tmp_path / "a.nc"),
        read_gridded(integers(tmp_path, counts(), 32767, nodata=32767), **COUNTS),
        read_gridded(integers(tmp_path, counts(), -9999), **COUNTS),
    ):
        np.testing.assert_allclose(cells.no2, counts() * STEP, rtol=1e-6)


@pytest.mark.parametrize("profile", [{}, {"nodata": 32767}])
def test_a_patch_of_zeros_in_coarse_steps_needs_the_users_word(tmp_path, profile):
    path, stored = integers(tmp_path, counts(), 0, **profile), np.nan_to_num(counts()) * STEP
    with pytest.raises(BadInputError, match="--nodata 0 if they mark gaps, or --nodata none"):
        read_gridded(path, **COUNTS)
    np.testing.assert_allclose(read_gridded(path, **COUNTS, nodata="none").no2, stored, rtol=1e-6)
    as_gaps = read_gridded(path, **COUNTS, nodata=0).no2
    np.testing.assert_allclose(as_gaps, np.where(stored, stored, np.nan), rtol=1e-6)


def test_a_patch_of_zeros_in_fine_steps_is_a_gap(tmp_path):
    values = (field(gaps=0.01) / 1e12).round()
    no2 = read_gridded(integers(tmp_path, values, 0), units="1e12 molec/cm2").no2
    np.testing.assert_allclose(no2, np.where(values, values, np.nan) * 1e12, rtol=1e-6)


def test_real_zeros_are_measurements_and_real_clouds_written_as_zeros_are_not(shared):
    days = xr.load_dataset(shared / "accuracy/train/italy/no2.nc").no2.values[::5].astype("f8")
    assert {meaning_of_zeros(day, is_integer=False, declares_gaps=False) for day in days} == {
        "measurements"
    }
    cloudy = [np.nan_to_num(day) for day in days if np.isnan(day).mean() > 0.1]
    assert {meaning_of_zeros(day, is_integer=True, declares_gaps=False) for day in cloudy} == {
        "unclear"
    }


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("marker", [-1, 255, 9999, 65535, -32768, 1e20, -7.7e25])
def test_undeclared_markers_are_gaps(tmp_path, marker, dtype):
    for share in (0.01, 0.4, 0.9):
        no2 = field(gaps=share)
        stored = np.nan_to_num(no2.astype(dtype), nan=marker)
        path = geotiff(tmp_path / "20250601.tif", stored, tags=TAGS)
        np.testing.assert_array_equal(read_gridded(path).no2, no2)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_advice_of_a_refusal_gives_the_right_map(tmp_path, dtype):
    path = tmp_path / "20250601.tif"
    geotiff(path, np.nan_to_num(field().astype(dtype), nan=-3.3e16), tags=TAGS)
    with pytest.raises(BadInputError, match="pass --nodata") as caught:
        read_gridded(path)
    advised = str(caught.value).split()[-1]
    np.testing.assert_array_equal(read_gridded(path, nodata=advised).no2, field())


def test_nodata_is_a_stored_value_and_adds_to_the_files_own(tmp_path):
    stored = np.nan_to_num(counts(), nan=77)
    stored[0] = np.nan
    path = integers(tmp_path, stored, 32767, nodata=32767)
    expected = np.where(stored == 77, np.nan, stored) * STEP
    np.testing.assert_allclose(read_gridded(path, **COUNTS, nodata=77).no2, expected, rtol=1e-6)
    assert np.isnan(read_gridded(path, **COUNTS, nodata="none").no2[0]).all()


def test_a_scale_is_applied_once_and_cannot_contradict_the_file(tmp_path):
    path = integers(tmp_path, counts(), 32767, nodata=32767)
    with rasterio.open(path, "r+") as raster:
        raster.scales = [5]
    np.testing.assert_allclose(read_gridded(path, **COUNTS).no2, counts() * STEP, rtol=1e-6)
    with pytest.raises(BadInputError, match="scale of 5 .* --scale 2 contradicts"):
        read_gridded(path, units="umol/m2", scale=2)


def test_a_scale_applies_to_the_sigma_too(tmp_path):
    data = dataset([field() / 1e14], units=None)
    data.assign(no2_sigma=abs(data.no2) / 4).to_netcdf(tmp_path / "a.nc")
    cells = read_gridded(tmp_path / "a.nc", units="Pmolec/cm2", scale=0.1)
    np.testing.assert_allclose(cells.sigma, abs(field()) / 4, rtol=1e-6)


@pytest.mark.parametrize("marker", [-1, -9, -99, 99, 255, 999])
def test_a_marker_among_scaled_values_is_a_gap(tmp_path, marker):
    path = geotiff(tmp_path / "20250601.tif", np.nan_to_num(field() / 1e15, nan=marker))
    np.testing.assert_allclose(read_gridded(path, units="Pmolec/cm2").no2, field(), rtol=1e-6)


def test_no_real_value_is_taken_for_a_marker(shared):
    """The regions' counts are often -1, and a footprint can give 30 cells the stored value 99."""
    lookalikes = 0
    for path in (*shared.glob("accuracy/train/*/no2.nc"), *shared.glob("accuracy/*/input.nc")):
        no2 = xr.load_dataset(path).no2
        packing = Packing(np.dtype("i2"), no2.encoding["scale_factor"], 0, -32768)
        lookalikes += np.isin(packing.stored(no2.values), (-1, 99, 255)).sum()
        assert not any(are_likely_markers(day, packing).any() for day in no2.values)
    assert lookalikes > 1000


def test_a_marker_far_from_coarse_counts_is_a_gap_though_another_is_declared(tmp_path):
    stored = np.nan_to_num(counts(), nan=255)
    path = integers(tmp_path, stored, 255, nodata=-32768)
    np.testing.assert_allclose(read_gridded(path, **COUNTS).no2, counts() * STEP, rtol=1e-6)


def test_a_days_only_cell_may_be_impossible(tmp_path):
    no2 = np.full_like(field(), np.nan)
    no2[0, :2] = 9e18, 1e15
    found = read_gridded(geotiff(tmp_path / "20250601.tif", no2, tags=TAGS)).no2
    assert found[np.isfinite(found)].tolist() == [np.float32(1e15)]


def test_a_valid_range_in_floats_is_in_the_variables_unit(tmp_path):
    data = dataset([field() / 1e15], units="Pmolec/cm2")
    data.no2.attrs["valid_range"] = np.array([-5, 2], "f4")
    packing = {"dtype": "i2", "scale_factor": 1e-3, "_FillValue": -32768}
    data.to_netcdf(tmp_path / "a.nc", encoding={"no2": packing})
    expected = np.where(field() < 2.001e15, field(), np.nan)
    np.testing.assert_allclose(read_gridded(tmp_path / "a.nc").no2, expected, atol=1e12)
