"""UTC days, and their ranges, runs and batches."""

from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from itertools import groupby

ONE_DAY = timedelta(days=1)
# The first satellite NO2 series, GOME's, begins in mid-1995.
ORIGIN = date(1995, 1, 1)


def now() -> datetime:
    return datetime.now(UTC)


def midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def between(first: date, last: date) -> list[date]:
    return [first + offset * ONE_DAY for offset in range((last - first).days + 1)]


def runs(days: Iterable[date]) -> list[list[date]]:
    """Sort the days and split them wherever one is skipped."""
    numbered = enumerate(sorted(days))
    groups = groupby(numbered, lambda pair: pair[1].toordinal() - pair[0])
    return [[day for _, day in group] for _, group in groups]


def batches[Item](items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def describe(days: Iterable[date]) -> str:
    return ", ".join(map(span, runs(days)))


def span(days: Collection[date]) -> str:
    """Names only the first and the last of the days."""
    first, last = min(days), max(days)
    return str(first) if first == last else f"{first} to {last}"
