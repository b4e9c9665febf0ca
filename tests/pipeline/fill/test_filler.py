import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from models import registry
from models.interface import Measurements, complete
from pipeline.core import days
from pipeline.learn.evaluation import SlidingReader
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


@pytest.mark.parametrize("region", ["iberia", "maghreb", "italy", "north-sea", "aegean"])
def test_one_wild_cell_hardly_moves_the_later_fills_of_a_real_series(shared, region):
    year = xr.load_dataset(shared / f"accuracy/train/{region}/no2.nc").no2.values.astype("f4")
    model, random = registry.load(registry.find("history")), np.random.default_rng(0)

    def fill(no2):
        empty = np.full((model.history_days, 32, 32), np.nan, "f4")
        return complete(model, Measurements.of(np.concatenate([empty, no2])), None).no2

    for before in (0, 5, 30):
        first, top, left = random.choice(np.argwhere(np.isfinite(year[30:270, 16:-16, 16:-16])))
        seen = year[30 + first - before : 121 + first, top : top + 32, left : left + 32]
        (wild := seen.copy())[before, 16, 16] = 3e17
        plain, changed = fill(seen)[before:], fill(wild)[before:]
        gaps = np.isnan(seen[before:]) & np.isfinite(plain)
        moved = (abs(changed - plain) > abs(plain) / 4)[gaps].mean()
        print(f"{moved:.3%} of the fills moved by over a quarter")
        assert moved < 0.003
        assert changed[gaps].min() >= -1e15
