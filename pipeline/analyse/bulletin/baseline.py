"""Chooses the days that a bulletin compares its period with."""

import calendar
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain

from pipeline.core import days
from pipeline.core.periods import Period

_MOST_YEARS = 5
_MONTHS_BEFORE = 3
_FEWEST_DAYS = 14
_LONG_GAP_DAYS = 7


@dataclass(frozen=True)
class BaselineDays:
    """The periods are either the same dates of other years, or those that come just before."""

    periods: Sequence[Period]
    # This counts the other years, and is 0 for the months before.
    years: int

    @property
    def days(self) -> list[date]:
        return [day for period in self.periods for day in period.days]


def choose_baseline(period: Period, mapped: set[date]) -> BaselineDays | None:
    """`mapped` holds all the days that may go into a mean, and some of them are in the period."""
    season, years = _stretches(period, mapped), list[list[Period]]()
    reach, taken = max(mapped).year - min(mapped).year, [period]
    for shift in sorted(range(-reach, reach + 1), key=abs):
        other = [Period(_shifted(x.first, shift), _shifted(x.last, shift)) for x in season]
        if all(_is_covered(x, mapped) and not any(map(x.overlaps, taken)) for x in other):
            years.append(other)
            taken += other
    if years:
        return BaselineDays(sorted(chain(*years[:_MOST_YEARS])), min(len(years), _MOST_YEARS))

    start = period.first.replace(day=1)
    for _ in range(_MONTHS_BEFORE):
        start = (start - days.ONE_DAY).replace(day=1)
    before = Period(start, period.first - days.ONE_DAY)
    if len(mapped.intersection(before.days)) < _FEWEST_DAYS:
        return None
    return BaselineDays(_stretches(before, mapped), years=0)


def _stretches(period: Period, mapped: set[date]) -> list[Period]:
    """Leaves out the long gaps of a period, such as an outage or the time before the first map."""
    gaps = [run for run in days.runs({*period.days} - mapped) if len(run) >= _LONG_GAP_DAYS]
    return Period.runs_of({*period.days}.difference(*gaps))


def _shifted(day: date, years: int) -> date:
    """The last day of a month stays its last, in a leap year too."""
    last = calendar.monthrange(day.year + years, day.month)[1]
    is_last = day == Period.month_of(day).last
    return date(day.year + years, day.month, last if is_last else day.day)


def _is_covered(period: Period, mapped: set[date]) -> bool:
    """Each 30 days of the period must have a map on at least half of them."""
    every = period.days
    parts = (every[start:][:30] for start in (*range(0, len(every) - 30, 30), -30))
    return all(2 * len(mapped.intersection(part)) >= len(part) for part in parts)
