import numpy as np
import pytest
import xarray as xr

from pipeline.core.errors import NamedInputError
from tests.support import jobs
from tests.support.files import SMALL, dataset, netcdf
from tests.support.jobs import in_small_tiles
from tests.support.simulated import field


def fill(data, folder):
    data.to_netcdf(folder / "in.nc")
    paths = (folder / "in.nc", folder / "out.nc")
    jobs.fill(*paths)
    return xr.load_dataset(folder / "out.nc")


def test_gaps_are_filled_and_the_rest_is_kept(tmp_path):
    data = dataset([field(0), field(1) * np.nan, field(2), field(3)]).drop_isel(time=2)
    filled = fill(data.assign(no2_sigma=abs(data.no2) / 5), tmp_path)
    np.testing.assert_array_equal(filled.time, data.time)
    np.testing.assert_array_equal(filled.no2.where(filled.observed), data.no2)
    np.testing.assert_array_equal(filled.no2_sigma.where(filled.observed), abs(data.no2) / 5)
    assert filled.no2.notnull().mean(["lat", "lon"]).values.tolist() == [1, 0, 1]
    assert (filled.no2_sigma[[0, 2]] > 0).all()
    assert filled.attrs["instrument"] == "TROPOMI"


def test_the_output_keeps_the_inputs_coordinates(tmp_path):
    plain = dataset([field(0), field(1)])
    turned = plain.assign_coords(lon=plain.lon % 360, time=plain.time + np.timedelta64(9, "h"))
    turned = turned.sortby("lat")
    filled = fill(turned, tmp_path)
    for axis in ("time", "lat", "lon"):
        np.testing.assert_array_equal(filled[axis], turned[axis])
    np.testing.assert_array_equal(filled.no2[:, ::-1], fill(plain, tmp_path).no2)


def test_a_failure_leaves_the_old_output(tmp_path):
    (tmp_path / "out.nc").write_text("earlier result")
    with pytest.raises(NamedInputError, match="in.nc: .*check the unit"):
        fill(dataset([field(0), field(1) / 1e15]), tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.nc", "out.nc"]
    assert (tmp_path / "out.nc").read_text() == "earlier result"


def test_a_file_of_several_tiles_is_filled_as_one_of_a_single_tile(tmp_path, monkeypatch):
    grid = SMALL.model_copy(update={"rows": 20, "columns": 500})
    maps = [field(n, grid.shape) * (np.nan if n == 2 else 1) for n in range(7)]
    source = netcdf(tmp_path / "in.nc", maps, grid=grid)
    jobs.fill(source, tmp_path / "whole.nc")
    in_small_tiles(monkeypatch)
    monkeypatch.setattr("pipeline.analyse.filled_file._BATCH_DAYS", 3)
    jobs.fill(source, tmp_path / "tiled.nc")
    whole, tiled = (xr.load_dataset(tmp_path / f"{x}.nc") for x in ("whole", "tiled"))
    xr.testing.assert_allclose(whole, tiled, rtol=0, atol=2e11)
    assert sorted(x.name for x in tmp_path.iterdir()) == ["in.nc", "tiled.nc", "whole.nc"]
