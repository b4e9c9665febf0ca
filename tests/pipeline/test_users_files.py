"""Files as other tools write them give their values or a refusal, through `ingest` and `fill`."""

import json
from datetime import date
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from flows.report import IncompleteError
from pipeline.core.grid import Grid
from tests.support.files import DAY, dataset, day, geotiff, netcdf, read_gridded
from tests.support.jobs import ingest, measured
from tests.support.service import command, rows
from tests.support.simulated import field

EXPECTED = Path(__file__).parents[3] / "shared/inputs/expected.json"
CASES = json.loads(EXPECTED.read_text()) if EXPECTED.exists() else {"absent": None}
AROUND_CASABLANCA = Grid(west=-9, north=34.5, lon_step=0.1, lat_step=0.1, columns=30, rows=30)


def assert_cells(case, cell):
    found = [cell(each["day"], each["lon"], each["lat"]) for each in case["checks"]]
    np.testing.assert_allclose(found, [x.get("no2", np.nan) for x in case["checks"]], rtol=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_each_kind_through_ingest(shared, new_home, name):
    case = CASES[name]
    home = new_home(AROUND_CASABLANCA, f'quantity = "{case["quantity"]}"')
    if "refused" in case:
        with pytest.raises(IncompleteError, match=case["matches"]):
            ingest(home, shared / "inputs" / case["path"], **case["options"])
        return
    assert "Warning" not in ingest(home, shared / "inputs" / case["path"], **case["options"])

    def cell(when, lon, lat):
        x, y = home.grid.to_cells(np.array(lon), np.array(lat))
        return measured(home, date.fromisoformat(when))[int(y), int(x)]

    assert_cells(case, cell)
    mapped = {str(when) for (when,) in rows(home, "select day from no2.days")}
    assert mapped == {each["day"] for each in case["checks"]}


@pytest.mark.parametrize("name", CASES)
def test_each_kind_through_fill(shared, tmp_path, name):
    case, out = CASES[name], tmp_path / "out.nc"
    options = [word for key, value in case["options"].items() for word in (f"--{key}", value)]
    source, is_refused = shared / "inputs" / case["path"], "refused" in case
    result = command(tmp_path, "fill", source, out, *options, expect=int(is_refused))
    if is_refused:
        assert pytest.RaisesExc(match=case["matches"]).matches(Exception(result.stderr))
        return
    filled = xr.load_dataset(out)
    no2 = filled.no2.where(filled.observed)
    assert_cells(
        case, lambda x, lon, lat: no2.sel(lon=lon, lat=lat, method="nearest").sel(time=x).item()
    )


def test_fill_averages_the_times_of_a_folder_and_refuses_a_contradiction(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for hour, factor in (("T0930", 1), ("T1110", 3)):
        geotiff(folder / f"{DAY}{hour}.tif", factor * field())
    geotiff(folder / f"{day(1)}.tif", field(1))
    fill = "fill", folder, tmp_path / "out.nc", "--units", "molec/cm2"
    command(tmp_path, *fill)
    filled = xr.load_dataset(tmp_path / "out.nc")
    np.testing.assert_allclose(filled.no2.where(filled.observed), [2 * field(), field(1)], 1e-6)
    geotiff(folder / f"{day(1)} (1).tif", field(2))
    assert "different values for the same time" in command(tmp_path, *fill, expect=1).stderr


def test_a_total_column_does_not_pass_for_a_tropospheric_one(new_home, tmp_path):
    total = netcdf(tmp_path / "a.nc", [abs(field()) / 2 + 3e15])
    with pytest.raises(IncompleteError, match="look like the total one"):
        ingest(home := new_home(), total)
    assert "1 day(s) published" in ingest(new_home(settings='quantity = "total"'), total)
    assert "1 day(s) published" in ingest(home, total, quantity="tropospheric")


def test_corner_coordinates_with_bounds_are_not_taken_for_centres(home, tmp_path):
    data = dataset([field()])
    for axis in ("lat", "lon"):
        corners = data[axis].values - 0.05
        data = data.assign_coords({axis: (axis, corners, {"bounds": f"{axis}_edges"})})
        data[f"{axis}_edges"] = (axis, "side"), np.stack([corners, corners + 0.1], 1)
    data.to_netcdf(tmp_path / "a.nc")
    ingest(home, tmp_path / "a.nc")
    np.testing.assert_array_equal(measured(home), field())


def test_files_a_week_apart_are_not_days_unless_they_say_so(home, tmp_path):
    (folder := tmp_path / "in").mkdir()
    paths = [geotiff(folder / f"{day(n)}.tif", field(n)) for n in (0, 7, 21)]
    with pytest.raises(IncompleteError, match="7 days apart") as caught:
        ingest(home, folder, units="molec/cm2", instrument="OMI")
    assert "3 refused" in caught.value.summary
    fill = "fill", folder, tmp_path / "out.nc", "--units", "molec/cm2"
    assert "7 days apart" in command(tmp_path, *fill, expect=1).stderr
    for path in paths:
        path.rename(path.with_stem(f"daily {path.stem}"))
    assert "3 day(s) published" in ingest(home, folder, units="molec/cm2", instrument="TROPOMI")


def test_tempos_quality_flag_screens_either_column_and_a_geotiff(shared, tmp_path):
    source = shared / "inputs" / CASES["tempo_level3"]["path"]
    tropospheric, total = (
        np.isnan(read_gridded(source, AROUND_CASABLANCA, date(2021, 3, 1), variable=x).no2)
        for x in ("vertical_column_troposphere", "vertical_column_total")
    )
    np.testing.assert_array_equal(total, tropospheric)
    names = ["vertical_column_troposphere", "main_data_quality_flag"]
    bands = [np.nan_to_num(field(), nan=9e16), 2 * np.isnan(field()).astype("f4")]
    path = geotiff(tmp_path / f"{DAY}.tif", bands, names=names)
    np.testing.assert_array_equal(read_gridded(path, units="molec/cm2").no2, field())


def test_a_mixing_ratio_beside_the_column_is_passed_over(tmp_path):
    data = dataset([field()])
    data = data.assign(tropno2=data.no2, no2=(data.no2 * 1e-24).assign_attrs(units="kg kg**-1"))
    data.to_netcdf(tmp_path / "a.nc")
    np.testing.assert_array_equal(read_gridded(tmp_path / "a.nc").no2, field())
