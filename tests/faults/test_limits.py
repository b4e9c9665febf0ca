"""Files at and past the stated limits, read under the workers' own cap on memory."""

import resource
import signal
import zipfile
import zlib
from contextlib import contextmanager
from dataclasses import replace

import h5py
import netCDF4
import numpy as np
import pytest

from pipeline import accept
from pipeline.accept import Acceptor
from pipeline.core.errors import NamedInputError, WorkerError
from pipeline.core.grid import Grid
from pipeline.home.folder import Home
from pipeline.home.inputs import Options
from pipeline.read import probing
from pipeline.read.opening import grid_like
from tests.support.files import DAY, SMALL, edited, geotiff, granules, netcdf
from tests.support.simulated import field

OPTIONS = Options(units="molecules/cm2", instrument="OMI")


@pytest.fixture
def take(tmp_path, monkeypatch):
    def reasons(*paths, kind=Acceptor):
        monkeypatch.setattr(accept, "Acceptor", kind)
        outcomes = accept.accept_files(
            Home.open(tmp_path / "home", SMALL), accept.NewFiles(paths, OPTIONS, []), print
        )
        return [each.reason or "kept" for of_path in outcomes for each in of_path]

    return reasons


def fine_grid(side, **changes):
    steps = {"lon_step": 5 / side, "lat_step": 5 / side}
    return Grid(**{"west": -11, "north": 35, "columns": side, "rows": side} | steps | changes)


def declared(path, **sizes):
    """A few kilobytes of netCDF that claim these dimensions."""
    with netCDF4.Dataset(path, "w") as file:
        for name, size in sizes.items():
            file.createDimension(name, size)
            axis = file.createVariable(name, "f8", name, chunksizes=[min(size, 1000)])
            if size < 10**5:
                axis[:] = {"lat": 30, "lon": -10}[name] + np.arange(size) / size
        file.createVariable("no2", "f4", list(sizes), chunksizes=[2] * len(sizes))
    return path


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"lat": 10**10, "lon": 4}, "axes has 10000000000 steps"),
        ({"time": 10**9, "lat": 4, "lon": 4}, "axes has 1000000000 steps"),
        ({"lat": 10001, "lon": 10000}, "pass the limit of 100000000"),
        ({"lat": 5001, "lon": 5000}, "the limit is 25000000"),
    ],
)
def test_oversized_netcdf(take, tmp_path, sizes, cause):
    assert cause in take(declared(tmp_path / f"{DAY}.nc", **sizes))[0]


def test_oversized_granules_and_archives_and_the_rest_go_on(take, tmp_path):
    sound = granules(tmp_path)[1]
    for name, shape, kind in (("long", (10**11,), "f4"), ("wide", (1000,), f"S{10**9}")):
        with h5py.File(edited(sound, tmp_path / name, MainSpecies=None), "r+") as file:
            file.create_dataset("META_DATA/MainSpecies", shape, kind, chunks=(1,))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.nc", b"")
        archive.filelist[0].file_size = 2**33
    long, wide, packed, rest = take(*(tmp_path / x for x in ("long", "wide", "a.zip")), sound)
    assert "the limit is 2000000" in long
    assert "too much memory" in wide
    assert "unpacks to over" in packed
    assert rest == "kept"


def test_a_chunk_that_inflates_past_the_cap(take, tmp_path, only_long):
    packer = zlib.compressobj(1)
    bomb = b"".join(packer.compress(bytes(2**24)) for _ in range(300)) + packer.flush()
    path = edited(granules(tmp_path)[1], tmp_path / "bomb", CloudFraction=None)
    with h5py.File(path, "r+") as file:
        cloud = file.create_dataset("CLOUD_PROPERTIES/CloudFraction", (960,), "f4", compression=1)
        cloud.id.write_direct_chunk((0,), bomb)
    assert "cannot be read" in take(path)[0]


@pytest.mark.parametrize(("side", "crs"), [(5000, "EPSG:4326"), (3162, "EPSG:3857")])
def test_the_largest_grids_fit_under_the_cap(take, tmp_path, only_long, side, crs):
    metres = {"west": -1.2e6, "north": 4.1e6, "lon_step": 150, "lat_step": 150}
    grid = fine_grid(side, **(metres if crs == "EPSG:3857" else {}))
    bands = np.full((2, side, side), 1e15, "f4")
    path = geotiff(tmp_path / f"{DAY}.tif", bands, grid, names=("no2", "sigma"), crs=crs)
    assert take(path) == ["kept"]


def test_the_largest_granule_fits_under_the_cap(take, tmp_path, only_long):
    sound, names = granules(tmp_path)[1], []
    with h5py.File(sound) as file:
        file.visititems(
            lambda x, y: names.append(x.split("/")[-1]) if hasattr(y, "shape") else None
        )
    grown = {x: lambda y: np.resize(y, (500_000, *y.shape[1:])) for x in {*names} - {"MainSpecies"}}
    assert take(edited(sound, tmp_path / "large", **grown)) == ["kept"]


class Fragile(Acceptor):
    """Simulated: which files do this depends on the version of HDF5."""

    @contextmanager
    def _reading(self, path, *more):
        with Acceptor._reading(replace(self, base_seconds=1), path, *more):
            while path.stem == "hangs":
                pass
            if path.stem in ("SIGSEGV", "SIGKILL"):
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                signal.raise_signal(signal.Signals[path.stem])
            yield


def test_a_file_that_crashes_or_hangs_its_reader_is_refused_alone(take, tmp_path):
    sound = granules(tmp_path)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for path, name in zip(sound, ("a.h5", "SIGSEGV.h5", "hangs.h5", "b.h5"), strict=False):
            archive.write(path, name)
    refusals = [f"it is damaged: it {what} its reader" for what in ("crashes", "hangs")]
    assert take(tmp_path / "a.zip", sound[4], kind=Fragile) == ["kept", *refusals, "kept", "kept"]


def test_no_file_is_blamed_for_a_worker_that_is_killed(take, tmp_path):
    with pytest.raises(WorkerError, match="short of memory"):
        take(granules(tmp_path)[0].rename(tmp_path / "SIGKILL.h5"), kind=Fragile)


def test_a_heap_that_sends_hdf5_round_in_circles(tmp_path, monkeypatch):
    monkeypatch.setattr(probing, "_SECONDS", 0.5)
    content = bytearray(netcdf(tmp_path / "a.nc", [field()]).read_bytes())
    first_object = content.index(b"GCOL") + 16
    content[first_object : first_object + 16] = bytes(16)
    (tmp_path / "a.nc").write_bytes(content)
    with pytest.raises(NamedInputError, match="a.nc: it is damaged: it hangs its reader"):
        grid_like(tmp_path / "a.nc")
