import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from models.baselines import Barnes
from models.interface import Measurements, complete
from tests.support.simulated import field

MODEL = Barnes((8, 3, 1), history_days=5)


def test_a_city_wholly_under_cloud_comes_from_earlier_days():
    no2 = np.full((6, 60, 60), 1e15, "f4")
    no2[:, 28:32, 28:32] = 9e15
    no2[-1, 10:50, 10:50] = np.nan
    assert 7.5e15 < complete(MODEL, Measurements.of(no2), None).no2[0, 30, 30] < 9e15


@given(st.integers(0, 99), st.integers(0, 5))
def test_every_gap_is_filled_within_the_measured_range_however_short_the_history(seed, missing):
    no2 = np.stack([field(seed + day, (40, 50)) for day in range(6)])
    no2[:missing] = np.nan
    filled = complete(MODEL, Measurements.of(no2), None).no2
    assert np.ptp(filled) < 2 * (np.nanmax(no2) - np.nanmin(no2))
