import numpy as np
import xarray as xr

from pipeline.home import priors
from pipeline.home.folder import Home
from pipeline.prior.picture import install_prior, read_picture
from tests.support.files import SMALL, geotiff

FINE = SMALL.for_prior
RGB = np.random.default_rng(0).integers(0, 256, (3, *FINE.shape), np.uint8)


def test_the_store_shows_the_latest_and_the_home_keeps_all(tmp_path):
    home = Home.open(tmp_path / "home", SMALL)
    pictures = [read_picture(geotiff(tmp_path / "p.tif", x, FINE), SMALL) for x in (~RGB, RGB)]
    first, second = (
        install_prior(home, picture, priors.Origin(source="a test")) for picture in pictures
    )
    np.testing.assert_array_equal(priors.load(home, first), pictures[0])
    store = xr.open_zarr(home.path / "prior.zarr")
    assert store.attrs["prior"] == home.record.prior == second
    assert store.attrs["source"] == priors.origin(home, first).source == "a test"
    assert store.rgb.encoding["chunks"] == (3, 256, 256)
    np.testing.assert_allclose(store.rgb, RGB / 255, atol=1e-6)
