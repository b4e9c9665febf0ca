from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.core.periods import Period


@pytest.mark.parametrize(
    ("text", "first", "last", "words"),
    [
        ("2019", "2019-01-01", "2019-12-31", "2019"),
        ("2020-02", "2020-02-01", "2020-02-29", "February 2020"),
        ("2019-10-05", "2019-10-05", "2019-10-05", "5 October 2019"),
        ("2019-10-05..2019-10-09", "2019-10-05", "2019-10-09", "5 to 9 October 2019"),
        ("2019-10-05..2019-11-05", "2019-10-05", "2019-11-05", "5 October to 5 November 2019"),
        ("2019-07..2019-09", "2019-07-01", "2019-09-30", "July to September 2019"),
        ("2018-05..2019-05", "2018-05-01", "2019-05-31", "May 2018 to May 2019"),
    ],
)
def test_each_way_to_write_a_period(text, first, last, words):
    period = Period.parse(text)
    assert (str(period.first), str(period.last), period.in_words) == (first, last, words)


@pytest.mark.parametrize(
    "text", ["", "19", "0000", "2019-13", "2019-1", "2019..", "2019..2020..2021", "05/10/2019"]
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match=r"isoformat|must be in|out of range"):
        Period.parse(text)


@given(st.lists(st.dates(date(2019, 1, 1), date(2020, 12, 31)), min_size=2, max_size=2))
def test_a_period_is_read_back_from_its_text(ends):
    for period in (Period(*sorted(ends)), Period.month_of(ends[0])):
        assert Period.parse(str(period)) == period
        assert len(period.days) == period.length
