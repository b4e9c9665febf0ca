import numpy as np

from pipeline.core.grid import MOROCCO
from pipeline.core.settings import Screening
from pipeline.read.gome2 import read_granule
from pipeline.simulator import atmosphere
from pipeline.simulator.gome2 import simulate
from tests.support.files import DAY, day, granules, passes


def test_both_satellites_cross_morocco_southward_in_mid_morning():
    found = [each for offset in range(5) for each in passes(day(offset))]
    assert {each.satellite for each in found} == {"B", "C"}
    assert all(8 <= each.start.hour <= 12 for each in found)
    assert all(np.diff(each.ground(0.5, 0.5)[1][12::32]).max() < 0 for each in found)


def test_forward_pixels_are_80_by_40_km():
    def kilometres(one, other):
        lon, lat = np.subtract(passes()[0].ground(*one), passes()[0].ground(*other))[:, :24]
        return 111.2 * np.hypot(lon * np.cos(np.radians(passes()[0].ground(*one)[1][:24])), lat)

    np.testing.assert_allclose(kilometres((0, 0.5), (1, 0.5)), 80, rtol=0.02)
    np.testing.assert_allclose(kilometres((0.5, 0), (0.5, 1)), 40, rtol=0.02)


def test_a_granule_is_repeatable():
    assert simulate(passes()[0]) == simulate(passes()[0]) != simulate(passes()[1])


def test_the_stated_error_is_the_real_one(tmp_path):
    scores = []
    for path in granules(tmp_path, grid=MOROCCO):
        granule = read_granule(path, Screening())
        pixels = granule.footprints
        truth = atmosphere.no2_molecules_cm2(DAY, pixels.lon.mean(1), pixels.lat.mean(1))
        scores += list((pixels.no2 - truth) / pixels.sigma)
        assert granule.instrument == "simulated GOME-2"
    assert abs(np.nanmean(scores)) < 0.1
    assert abs(np.nanstd(scores) - 1) < 0.1
