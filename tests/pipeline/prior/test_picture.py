import numpy as np
import pytest
from rasterio.transform import from_bounds
from rasterio.warp import transform_bounds

from pipeline.core.errors import NamedInputError
from pipeline.home.priors import as_rgb
from pipeline.prior.picture import read_picture
from tests.support.files import SMALL, geotiff

FINE = SMALL.for_prior
RGB = np.random.default_rng(0).integers(0, 256, (3, *FINE.shape), np.uint8)


@pytest.mark.parametrize(
    "bands",
    [RGB, (RGB / 255).astype("f4"), RGB.astype("u2") * 257, (RGB / 255 * 1e4).astype("i2")],
    ids=["bytes", "reflectance", "16 bits", "reflectance x 10,000"],
)
def test_usual_encodings_give_the_same_picture(tmp_path, bands):
    picture = read_picture(geotiff(tmp_path / "p.tif", bands, FINE), SMALL)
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
    rgb = as_rgb(read_picture(path, SMALL))
    np.testing.assert_allclose(rgb[:, :, :179], 0.2)
    assert np.isnan(rgb[:, :, 181:]).all()


def test_transparent_ground_is_unknown(tmp_path):
    alpha = np.full((1, *FINE.shape), 255, np.uint8)
    alpha[:, :100] = 0
    path = geotiff(tmp_path / "p.tif", np.r_[RGB, alpha], FINE, photometric="RGB", alpha="YES")
    np.testing.assert_array_equal(read_picture(path, SMALL)[3], alpha[0])


def test_unusable_pictures_are_refused(tmp_path):
    with pytest.raises(NamedInputError, match="grey.tif: it has 1 band"):
        read_picture(geotiff(tmp_path / "grey.tif", RGB[0], FINE), SMALL)
    far = FINE.model_copy(update={"west": 100})
    with pytest.raises(NamedInputError, match="none of the grid"):
        read_picture(geotiff(tmp_path / "far.tif", RGB, far), SMALL)
