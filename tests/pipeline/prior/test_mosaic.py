from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.core import days
from pipeline.core.errors import HomeError
from pipeline.core.grid import MOROCCO
from pipeline.prior import mosaic
from pipeline.prior.scenes import check_in_view, in_order_of_choice, latest_available_day, midday
from tests.support.files import NOON

LAST = date(2025, 6, 30)


def crops(folder, *rows):
    paths = {NOON + timedelta(days=n): folder / f"{n}.npz" for n in range(len(rows))}
    for path, row in zip(paths.values(), rows, strict=True):
        np.savez(path, reflectance=np.tile(np.float16(row), (3, 1, 1)), simulated=False)
    return paths


def test_only_clear_pixels_are_averaged_and_the_rest_are_counted(tmp_path):
    made = mosaic.average(crops(tmp_path, [0.25, 1.5, np.nan, 0], [0.75, np.nan, np.nan, 0]))
    np.testing.assert_array_equal(made.reflectance[0, 0], [0.5, 1.5, np.nan, 0])
    assert made.never_clear == "1 of 4 cells (25.0%) were never clear"
    assert made.picture[[0, 3], 0].tolist() == [[157, 255, 0, 0], [255, 255, 0, 255]]


def test_a_damaged_crop_is_named(tmp_path):
    paths = crops(tmp_path, [0.5])
    paths[NOON].write_bytes(paths[NOON].read_bytes()[:99])
    with pytest.raises(HomeError, match="0.npz is damaged"):
        mosaic.average(paths)


@given(st.integers(8, 366), st.integers(4, 8))
def test_the_first_choices_spread_over_the_period(day_count, taken):
    order = in_order_of_choice(MOROCCO, LAST, day_count, ())
    ages = [(LAST - slot.date()).days for slot in order]
    assert sorted(ages) == list(range(day_count))
    assert np.diff(sorted([*ages[:taken], day_count])).max() <= 2.5 * day_count / taken + 1


def test_kept_scenes_come_first():
    kept = midday(LAST - timedelta(days=7), MOROCCO)
    assert in_order_of_choice(MOROCCO, LAST, 30, {kept})[0] == kept


@pytest.mark.parametrize(("hour", "delay", "last"), [(15, 3, 29), (16, 3, 30), (2, 24, 28)])
def test_no_scene_is_younger_than_the_delay(monkeypatch, hour, delay, last):
    monkeypatch.setattr(days, "now", lambda: datetime(2025, 6, 30, hour, tzinfo=UTC))
    assert latest_available_day(MOROCCO, delay) == date(2025, 6, last)


def test_midday_and_the_view_follow_the_grid():
    egypt, thailand = (MOROCCO.model_copy(update={"west": x}) for x in (20, 95))
    assert [midday(LAST, grid).hour for grid in (MOROCCO, egypt)] == [13, 10]
    check_in_view(egypt)
    with pytest.raises(HomeError, match="prior import"):
        check_in_view(thailand)
