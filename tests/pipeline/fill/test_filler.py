import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from models.interface import Measurements
from pipeline.core import days
from pipeline.fill.filler import SlidingReader
from tests.support.files import DAY, day


@given(st.lists(st.integers(0, 40), min_size=1), st.integers(0, 12))
def test_a_window_that_moves_on_gives_the_right_days_and_reads_each_once(starts, length):
    asked = []

    def source(first, last):
        asked.extend(numbers := [(x - DAY).days for x in days.between(first, last)])
        return Measurements.of(np.array(numbers, "f4").reshape(-1, 1, 1))

    read = SlidingReader(source)
    for start in sorted(starts):
        window = read(day(start), day(start + length))
        assert window.no2.ravel().tolist() == list(range(start, start + length + 1))
    assert len(asked) == len(set(asked))
