import numpy as np
import pytest
import zarr

from models.interface import Maps, Measurements
from pipeline.core.errors import BadInputError, HomeError, NamedInputError
from pipeline.home.folder import Home
from pipeline.home.inputs import Options
from pipeline.learn.series import of_file, of_home
from tests.support.files import SMALL, dataset, day, netcdf
from tests.support.publishing import created
from tests.support.simulated import field

FIELDS = {day(x): field(x) for x in (0, 1, 2, 9, 10)}


def check(source):
    measured = dict(source.measured())
    assert (source.grid, source.instrument) == (SMALL, "TROPOMI")
    assert list(measured) == list(FIELDS)
    np.testing.assert_array_equal([*measured.values()], [*FIELDS.values()])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("form", ["netCDF", 2, 3, "group"])
def test_netcdf_and_both_zarr_formats_give_the_same_days(tmp_path, form):
    data = dataset([FIELDS.get(day(x), field() * np.nan) for x in range(11)])
    if form == "netCDF":
        data.to_netcdf(tmp_path / "a", encoding={"no2": {"chunksizes": (4, 32, 32)}})
    elif form == "group":
        data.to_zarr(tmp_path / "a", group="product")
    else:
        data.to_zarr(tmp_path / "a", zarr_format=form, encoding={"no2": {"chunks": (4, 32, 32)}})
    with of_file(tmp_path / "a", Options()) as source:
        check(source)


def test_a_chunk_of_many_days_is_read_once(tmp_path, monkeypatch):
    data = dataset([field(x) for x in range(40)])
    data.to_zarr(tmp_path / "a", consolidated=False, encoding={"no2": {"chunks": (40, 70, 90)}})
    keys, get = [], zarr.storage.LocalStore.get_sync

    def counted(store, key, *arguments, **options):
        keys.append(key)
        return get(store, key, *arguments, **options)

    monkeypatch.setattr(zarr.storage.LocalStore, "get_sync", counted)
    with of_file(tmp_path / "a", Options()) as source:
        assert len([*source.measured()]) == 40
    assert keys.count("no2/c/0/0/0") == 1


def test_a_homes_days_are_its_measurements_and_never_its_fills(tmp_path):
    home = Home.open(tmp_path, SMALL)
    home.accept_instrument("TROPOMI")
    store = created(home)
    store.describe({"instrument": "TROPOMI"})
    for each, no2 in reversed(FIELDS.items()):
        store = store.for_writing(each, each)
        store.write_measured({each: Measurements.of(no2)})
        store.write_filled({each: Maps.of(np.nan_to_num(no2, nan=7e15), no2, np.isfinite(no2))})
    check(of_home(tmp_path))
    with of_file(tmp_path / "no2.zarr", Options()) as source:
        assert source.days == store.period == [day(x) for x in range(11)]
        check(source)


def test_no_home_and_an_empty_folder_are_refused(tmp_path):
    with pytest.raises(HomeError, match="no measurements yet"):
        of_home(tmp_path / "home")
    assert not (tmp_path / "home").exists()
    with (
        pytest.raises(BadInputError, match="holds no .hdf5"),
        of_file(tmp_path, Options()),
    ):
        pass


def test_a_fault_is_blamed_on_the_file_that_has_it(tmp_path):
    bad, good = (
        netcdf(tmp_path / "bad.nc", [field() * 1e9]),
        netcdf(tmp_path / "good.nc", [field()]),
    )
    with (
        pytest.raises(NamedInputError, match="bad.nc: its values"),
        of_file(bad, Options()) as source,
        of_file(good, Options()),
    ):
        next(source.measured())
