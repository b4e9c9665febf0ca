"""UTC days, and their ranges, runs and batches."""

from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta

ONE_DAY = timedelta(days=1)
# The first satellite NO2 series, GOME's, begins in mid-1995.
ORIGIN = date(1995, 1, 1)


def now() -> datetime:
    return datetime.now(UTC)


def midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def between(first: date, last: date) -> list[date]:
    return [first + offset * ONE_DAY for offset in range((last - first).days + 1)]


def runs(days: Iterable[date], most_skipped: int = 0) -> list[list[date]]:
    """Sorts the days, and splits them wherever more than so many are skipped."""
    found: list[list[date]] = []
    for day in sorted(days):
        if not found or (day - found[-1][-1]).days > most_skipped + 1:
            found.append([])
        found[-1].append(day)
    return found


def batches[Item](items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def describe(days: Iterable[date]) -> str:
    return ", ".join(map(span, runs(days)))


def span(days: Collection[date]) -> str:
    """Names only the first and the last of the days."""
    first, last = min(days), max(days)
    return str(first) if first == last else f"{first} to {last}"
