import numpy as np
import pytest

from models.errors import ModelError
from models.interface import Measurements, WithoutMemory, complete
from tests.support.simulated import field


class Constant:
    history_days = 1
    has_best = False
    margin_cells = None

    def __init__(self, value):
        self.value = value

    def start(self, shape, *_):
        everywhere = np.full(shape, self.value, np.float32)
        return WithoutMemory(lambda _: (everywhere, everywhere / 2))


def days():
    no2 = np.stack([field(0), field(1), np.full_like(field(), np.nan)])
    return Measurements(no2, np.full_like(no2, 3e14), np.isfinite(no2).astype(np.float32))


def test_a_model_reaches_only_the_gaps_of_measured_days():
    maps, observed = complete(Constant(8e15), days(), None), np.isfinite(field(1))
    np.testing.assert_array_equal(maps.no2[0], np.where(observed, field(1), np.float32(8e15)))
    np.testing.assert_array_equal(maps.sigma[0], np.where(observed, 3e14, 4e15).astype("f4"))
    np.testing.assert_array_equal(maps.observed[0], observed)
    assert len(maps.no2) == 2
    assert np.isnan([maps.no2[1], maps.sigma[1]]).all()


def test_a_map_with_holes_is_never_returned():
    with pytest.raises(ModelError, match="not finite"):
        complete(Constant(np.nan), days(), None)
