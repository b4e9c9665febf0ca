import numpy as np
import pytest
import xarray as xr
from rasterio.transform import from_bounds
from rasterio.warp import transform_bounds

from pipeline import prior
from pipeline.errors import NamedInputError
from pipeline.home import Home
from tests.support.files import SMALL, geotiff

FINE = SMALL.for_prior
RGB = np.random.default_rng(0).integers(0, 256, (3, *FINE.shape), np.uint8)


@pytest.mark.parametrize(
    "bands",
    [RGB, (RGB / 255).astype("f4"), RGB.astype("u2") * 257, (RGB / 255 * 1e4).astype("i2")],
    ids=["bytes", "reflectance", "16 bits", "reflectance x 10,000"],
)
def test_usual_encodings_give_the_same_picture(tmp_path, bands):
    picture = prior.read_picture(geotiff(tmp_path / "p.tif", bands, FINE), SMALL)
    np.testing.assert_array_equal(picture[:3], RGB)
    assert picture[3].all()


@pytest.mark.parametrize("crs", ["EPSG:3857", "0..360"])
def test_other_coordinates_land_in_place(tmp_path, crs):
    bounds = (-12, 29, -7.5, 36)
    bounds = (
        (348, 29, 352.5, 36) if crs == "0..360" else transform_bounds("EPSG:4326", crs, *bounds)
    )
    profile = {"crs": crs.replace("0..360", "EPSG:4326"), "transform": from_bounds(*bounds, 50, 50)}
    path = geotiff(tmp_path / "p.tif", np.full((3, 50, 50), 51, np.uint8), **profile)
    rgb = prior.as_rgb(prior.read_picture(path, SMALL))
    np.testing.assert_allclose(rgb[:, :, :179], 0.2)
    assert np.isnan(rgb[:, :, 181:]).all()


def test_transparent_ground_is_unknown(tmp_path):
    alpha = np.full((1, *FINE.shape), 255, np.uint8)
    alpha[:, :100] = 0
    path = geotiff(tmp_path / "p.tif", np.r_[RGB, alpha], FINE, photometric="RGB", alpha="YES")
    np.testing.assert_array_equal(prior.read_picture(path, SMALL)[3], alpha[0])


def test_unusable_pictures_are_refused(tmp_path):
    with pytest.raises(NamedInputError, match="grey.tif: it has 1 band"):
        prior.read_picture(geotiff(tmp_path / "grey.tif", RGB[0], FINE), SMALL)
    far = FINE.model_copy(update={"west": 100})
    with pytest.raises(NamedInputError, match="none of the grid"):
        prior.read_picture(geotiff(tmp_path / "far.tif", RGB, far), SMALL)


def test_the_store_shows_the_latest_and_the_home_keeps_all(tmp_path):
    home = Home.open(tmp_path / "home", SMALL)
    pictures = [
        prior.read_picture(geotiff(tmp_path / "p.tif", x, FINE), SMALL) for x in (~RGB, RGB)
    ]
    first, second = (
        prior.install(home, picture, prior.Origin(source="a test")) for picture in pictures
    )
    np.testing.assert_array_equal(prior.load(home, first), pictures[0])
    store = xr.open_zarr(home.path / "prior.zarr")
    assert store.attrs["prior"] == home.record.prior == second
    assert store.attrs["source"] == prior.origin(home, first).source == "a test"
    assert store.rgb.encoding["chunks"] == (3, 256, 256)
    np.testing.assert_allclose(store.rgb, RGB / 255, atol=1e-6)
