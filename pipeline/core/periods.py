"""A period of whole UTC days: a year, a month, a day, or `FIRST..LAST`."""

import calendar
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Self

from pipeline.core import days

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# `strftime` would follow the locale, and the rest of a message or a page does not.
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


@dataclass(frozen=True, order=True)
class Period:
    """Both ends are included."""

    first: date
    last: date

    @classmethod
    def parse(cls, text: str) -> Self:
        """Each end of `FIRST..LAST` may be a year or a month too. The order is not checked."""
        first, dots, last = text.partition("..")
        if dots:
            return cls(cls._parse_one(first).first, cls._parse_one(last).last)
        return cls._parse_one(text)

    @classmethod
    def _parse_one(cls, text: str) -> Self:
        if re.fullmatch(r"[0-9]{4}", text):
            return cls(date(int(text), 1, 1), date(int(text), 12, 31))
        if re.fullmatch(r"[0-9]{4}-[0-9]{2}", text):
            return cls.month_of(date.fromisoformat(f"{text}-01"))
        return cls(date.fromisoformat(text), date.fromisoformat(text))

    @classmethod
    def month_of(cls, day: date) -> Self:
        return cls(day.replace(day=1), day.replace(day=calendar.monthrange(day.year, day.month)[1]))

    @classmethod
    def runs_of(cls, chosen: Iterable[date]) -> list[Self]:
        """Gives a period for each run of consecutive days."""
        return [cls(run[0], run[-1]) for run in days.runs(chosen)]

    @property
    def days(self) -> list[date]:
        return days.between(self.first, self.last)

    @property
    def length(self) -> int:
        return (self.last - self.first).days + 1

    @property
    def is_day(self) -> bool:
        return self.first == self.last

    @property
    def is_month(self) -> bool:
        return self == self.month_of(self.first)

    @property
    def is_year(self) -> bool:
        return self == self._parse_one(f"{self.first.year:04}")

    def overlaps(self, other: Period) -> bool:
        return self.first <= other.last and other.first <= self.last

    def __str__(self) -> str:
        """This is the shortest text that parses to the period."""
        if self.is_year:
            return f"{self.first:%Y}"
        if self.is_month:
            return f"{self.first:%Y-%m}"
        return str(self.first) if self.is_day else f"{self.first}..{self.last}"

    @property
    def in_words(self) -> str:
        """Gives "2019", "October 2019", "July to September 2019" or "5 to 9 October 2019"."""
        if self.is_year:
            return str(self)
        start, end = ([str(x.day), _MONTHS[x.month - 1], str(x.year)] for x in vars(self).values())
        if self.first.day == 1 and self.last == self.month_of(self.last).last:
            start, end = start[1:], end[1:]
        for part in reversed(end):
            if start[-1] != part:
                break
            start.pop()
        return " ".join([*start, *["to"] * bool(start), *end])
