"""Files that we write, and one real mask, through the real readers."""

import os
import subprocess
import sys
import warnings
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import rasterio
from pyproj import CRS
from satpy import Scene

from pipeline.core.errors import BadInputError
from pipeline.core.grid import MOROCCO, Grid
from pipeline.prior import cropping
from pipeline.prior.cropping import Cropper
from pipeline.prior.seviri import (
    CHANNELS,
    NO_DATA,
    clear_ground,
    nearest_pixels,
    read_cloud_mask,
    read_natural_colour,
)
from pipeline.simulator import seviri_scene
from pipeline.simulator.products import zipped
from pipeline.simulator.seviri_files import (
    _KEYS,
    FULL_DISC,
    encode_mask,
    mask_id,
    scene_id,
    write_native,
)
from pipeline.simulator.seviri_scene import AROUND_MOROCCO, ground_reflectance
from tests.support.files import SMALL

SLOT = datetime(2025, 6, 1, 13, tzinfo=UTC)
GRID = MOROCCO.for_prior
RAPID_SCAN_VIEW = CRS(proj="geos", lon_0=9.5, h=35_785_831, a=6_378_169, b=6_356_583.8)


def native(folder, rectangle=AROUND_MOROCCO, counts=None):
    folder.mkdir(exist_ok=True)
    path = folder / f"{scene_id(SLOT)}.nat"
    with path.open("wb") as file:
        counts = counts or seviri_scene.counts(SLOT, rectangle)
        write_native(file, SLOT, rectangle, counts)
    return path


def grib(folder, slot=SLOT):
    path = folder / f"{mask_id(slot)}.grb"
    path.write_bytes(encode_mask(slot, seviri_scene.cloud_classes(slot)))
    return path


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seviri")
    return native(folder), grib(folder)


@pytest.mark.parametrize("view", [None, RAPID_SCAN_VIEW], ids=["alone", "as a scene's pixels"])
def test_the_real_cloud_mask_lands_where_it_should(shared, view):
    (path,) = (shared / "morocco").glob("*.grb")
    grid = Grid(west=-18, north=37, lon_step=0.025, lat_step=0.025, columns=720, rows=680)
    time, classes = read_cloud_mask(path, grid, view)
    with rasterio.open(shared / "morocco/cloud-mask-expected.tif") as raster:
        assert raster.transform == grid.transform
        expected = raster.read(1, masked=True)
    assert time == datetime(2020, 6, 1, 12, tzinfo=UTC)
    assert (classes == expected).mean() >= 0.99
    assert (classes[expected.mask] == NO_DATA).mean() >= 0.99


def test_the_real_cloud_mask_is_read_as_satpy_reads_it(shared):
    (path,) = (shared / "morocco").glob("*.grb")
    (scene := Scene([str(path)], reader="seviri_l2_grib")).load(["cloud_mask"])
    pixels = nearest_pixels(scene["cloud_mask"].attrs["area"], GRID)
    theirs = pixels.resample(scene["cloud_mask"][pixels.window])
    np.testing.assert_array_equal(read_cloud_mask(path, GRID)[1], theirs)


def test_a_rapid_scan_mask_is_not_laid_over_a_scene_from_another_longitude(shared, files):
    (path,) = (shared / "morocco").glob("*.grb")
    with pytest.raises(BadInputError, match="different longitudes"):
        clear_ground(files[0], path, GRID, SLOT)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [("parameterNumber", 2, "no cloud mask"), ("Nx", 10**6, "3712 x 3712")],
)
def test_another_product_is_not_taken_for_a_mask(tmp_path, monkeypatch, key, value, cause):
    monkeypatch.setitem(_KEYS, key, value)
    with pytest.raises(BadInputError, match=cause):
        read_cloud_mask(grib(tmp_path), GRID)


def test_the_colours_are_those_of_satpys_own_natural_colour(files):
    with warnings.catch_warnings(action="ignore"):
        scene = Scene([str(files[0])], reader="seviri_l1b_native")
        scene.load(["natural_color"])
        theirs = scene.resample(SMALL.for_prior.area, resampler="nearest")["natural_color"].values
    ours = read_natural_colour(files[0], SMALL.for_prior).reflectance
    assert np.isclose(100 * ours, theirs, rtol=0.002, atol=0.02).mean() > 0.98


def test_clear_ground_is_the_simulators_with_no_cloud_left(files):
    clear = clear_ground(*files, GRID, SLOT)
    error = abs(clear - ground_reflectance(*np.meshgrid(GRID.lons, GRID.lats)))
    assert 0.4 < np.isfinite(clear).mean() < 0.9
    assert np.nanmean(error) < 0.003
    assert np.nanmax(clear[2]) < 0.6, "the simulator's clouds are 0.8"


def test_a_pixel_lands_on_casablanca(tmp_path):
    # From the projection's formula: line = 1856 + y / 3000.403, column = 1856 - x / 3000.403.
    counts = np.full((600, 700), 100, np.uint16)
    counts[2987 - AROUND_MOROCCO.lines.start, 2083 - AROUND_MOROCCO.columns.start] = 900
    path = native(tmp_path, counts=dict.fromkeys(CHANNELS, counts))
    rows, columns = (read_natural_colour(path, GRID).reflectance[0] > 0.5).nonzero()
    assert (GRID.lons[columns].mean(), GRID.lats[rows].mean()) == pytest.approx(
        (-7.6, 33.6), abs=0.03
    )


def test_a_full_disc_gives_the_same_crop_in_under_400_mb(files, tmp_path):
    path = native(tmp_path, FULL_DISC)
    assert path.stat().st_size == 271_175_723
    script = (
        "import sys, numpy, datetime; from pathlib import Path\n"
        "from pipeline.core.grid import MOROCCO; from pipeline.prior.seviri import clear_ground\n"
        f"crop = clear_ground(*map(Path, sys.argv[1:3]), MOROCCO.for_prior, {SLOT!r})\n"
        "numpy.save(sys.argv[3], crop)\n"
        "print(Path('/proc/self/status').read_text().split('VmHWM:')[1].split()[0])"
    )
    arguments = [sys.executable, "-c", script, path, files[1], tmp_path / "crop.npy"]
    kilobytes = int(subprocess.run(arguments, check=True, capture_output=True).stdout)
    path.unlink()
    assert kilobytes < 400_000
    # A few cells lie on the border between two pixels, to within the header's precision.
    same = np.isclose(
        np.load(tmp_path / "crop.npy"), clear_ground(*files, GRID, SLOT), equal_nan=True
    )
    assert same.mean() > 0.9999


def test_ground_beyond_the_scene_is_unknown(files):
    wider = MOROCCO.model_copy(update={"west": -30}).for_prior
    known = np.isfinite(read_natural_colour(files[0], wider).reflectance[0])
    assert known[:, -50:].all()
    assert not known[:, :100].any()
    with pytest.raises(BadInputError, match="none of the grid"):
        read_natural_colour(files[0], MOROCCO.model_copy(update={"west": 100}))


def test_bad_downloads_are_refused_by_cause_and_leave_no_crop(files, tmp_path):
    scene, mask = ((path.name, path.read_bytes()) for path in files)
    later = grib(tmp_path, SLOT + timedelta(minutes=15))
    quality = scene[1].index(b"OK", scene[1].index(b"QQOV"))
    flagged = scene[1][:quality] + b"NOK" + scene[1][quality + 3 :]
    cases = [
        ((scene[0], scene[1][:2_000_000]), mask, "damaged"),
        ((scene[0], b""), mask, "damaged"),
        ((scene[0], flagged), mask, "quality flag"),
        (("renamed.nat", scene[1]), mask, "damaged"),
        (("notes.txt", b""), mask, "0 .nat files"),
        (scene, (mask[0], mask[1][:99_999]), "damaged"),
        (scene, (mask[0], b"no GRIB"), "damaged"),
        (scene, (mask[0], b""), "no cloud mask"),
        (scene, (later.name, later.read_bytes()), "the mask of 2025-06-01 13:15"),
    ]
    zips, target = (tmp_path / "scene.zip", tmp_path / "mask.zip"), tmp_path / "crop.npz"
    with Cropper() as cropper:
        for *members, cause in cases:
            for path, member in zip(zips, members, strict=True):
                path.write_bytes(zipped(*member))
            with pytest.raises(BadInputError, match=cause):
                cropper.crop(zips, SMALL.for_prior, SLOT, target)
            assert not target.exists()
        zips[0].write_bytes(zipped(f"../../{scene[0]}", scene[1]))
        zips[1].write_bytes(zipped(*mask))
        cropper.crop(zips, SMALL.for_prior, SLOT, target)
    assert target.exists()
    assert not (tmp_path.parents[1] / scene[0]).exists()


def test_a_crop_that_hangs_is_ended(tmp_path, monkeypatch):
    """Opening a pipe that nobody writes to blocks for ever."""
    monkeypatch.setattr(cropping, "_DEADLINE_SECONDS", 0.5)
    os.mkfifo(stuck := tmp_path / "scene.zip")
    with Cropper() as cropper, pytest.raises(BadInputError, match="hangs its reader"):
        cropper.crop((stuck, stuck), SMALL.for_prior, SLOT, tmp_path / "crop.npz")
