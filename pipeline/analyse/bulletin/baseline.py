"""Chooses the days that a bulletin compares its period with."""

import calendar
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from pipeline.core import days
from pipeline.core.periods import Period

_MOST_YEARS = 5
_MONTHS_BEFORE = 3
_FEWEST_DAYS = 14


@dataclass(frozen=True)
class BaselineDays:
    """The periods are either the same dates of other years, or one that comes just before."""

    periods: Sequence[Period]
    is_same_season: bool

    @property
    def days(self) -> list[date]:
        return [day for period in self.periods for day in period.days]


def choose_baseline(period: Period, mapped: set[date]) -> BaselineDays | None:
    """`mapped` holds all the days that may go into a mean, and some of them are in the period."""
    inside = mapped.intersection(period.days)
    # If the archive starts or ends within the period, only that part of other years is alike.
    season = period if _is_covered(period, mapped) else Period(min(inside), max(inside))
    reach, years = max(mapped).year - min(mapped).year, list[Period]()
    for shift in sorted(range(-reach, reach + 1), key=abs):
        other = Period(_shifted(season.first, shift), _shifted(season.last, shift))
        if not any(map(other.overlaps, (period, *years))) and _is_covered(other, mapped):
            years.append(other)
    if years:
        return BaselineDays(sorted(years[:_MOST_YEARS]), is_same_season=True)

    start = period.first.replace(day=1)
    for _ in range(_MONTHS_BEFORE):
        start = (start - days.ONE_DAY).replace(day=1)
    before = [day for day in mapped if start <= day < period.first]
    if len(before) < _FEWEST_DAYS:
        return None
    months = Period(max(start, min(mapped)), period.first - days.ONE_DAY)
    return BaselineDays([months], is_same_season=False)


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
