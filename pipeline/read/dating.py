"""Finds the time of a map that has no time axis, and tells daily maps from longer means.

What a file says of itself counts for more than its name.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise

from pipeline.core import days
from pipeline.core.errors import BadInputError

_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_.m]?)(\d\d)\2?(\d\d)(?:\d{4}|\d{6})?(?!\d)")
_STAMP = re.compile(r"(?<!\d)((?:19|20)\d\d-?\d\d-?\d\d)[T_]?(\d\d:?\d\d(?::?\d\d)?)(?!\d)")
_OMI_PRODUCTION_TIME = re.compile(r"v\d+-\d{4}m\d{4}t\d+")
_LONG_MEAN = re.compile(
    r"weekly|monthly|seasonal|yearly|annual|climatolog|multi.?(year|day)|long.?term|time.?av(era)?g"
    r"|(?<![\d.])([2-9]|[1-9]\d+)[- _]?(day|week|month|year)s?[- _]?(mean|av|composite)"
    r"|(mean|average)d?[ _](over|of|for|from)[ _].*(\d{4}|days|weeks?|months?|years?)"
)
# These are the commands of CDO and NCO that average over time, as they appear in `history`.
_AVERAGING_COMMAND = re.compile(r"\b(tim|timsel|run|mon|seas|year|ymon|yday)(mean|avg)\b|\bncra\b")
_ISO_DURATION_OVER_A_DAY = re.compile(r"P(\d+[YMW]|[2-9]D|[1-9]\d+D)")
# These attributes, in lower case, give the start and the end of what a file covers.
_PERIOD_KEYS = (
    ("startutc", "endutc"),
    ("start_time", "end_time"),
    ("start_date", "end_date"),
    ("rangebeginningdate", "rangeendingdate"),
    ("time_coverage_start", "time_coverage_end"),
    ("day", "day"),
    ("date", "date"),
)
# Products made of whole orbits reach a little into the days on either side.
_LONGEST_STEP = timedelta(hours=36)
# Maps that are always this far apart are usually means of five days, a week or a month.
_LONG_GAP = timedelta(days=5)

type Attributes = Mapping[str, str]


def days_in_name(name: str) -> list[date]:
    found = set()
    for year, _, month, day in _DATE.findall(_OMI_PRODUCTION_TIME.sub("", name)):
        with suppress(ValueError):
            found.add(date(int(year), int(month), int(day)))
    return sorted(found)


def time_in_name(name: str) -> datetime | None:
    """Gives None if the name has no date, or several that may span a period.

    An orbit's name, like its id in Earth Engine, starts with the time of sensing. Its other dates
    are of processing. A period starts at midnight instead.
    """
    found = days_in_name(name)
    stamps = [_parse("T".join(each)) for each in _STAMP.findall(name)]
    first = stamps[0] if stamps else None
    if first and found and first.date() == found[0] and first.time() != time():
        return first if len({x.date() for x in stamps if x}) == len(found) else None
    return days.midnight(found[0]) if len(found) == 1 else None


def day_from_name(name: str) -> datetime:
    if found := time_in_name(name):
        return found
    if several := days_in_name(name):
        raise BadInputError(
            f"it states no day, and its name holds several ({', '.join(map(str, several))}), as "
            "that of a mean over several days would; only daily maps can be used"
        )
    raise BadInputError(
        "it states no day, and its name holds no date. A mean over several days cannot be used; "
        "if it was measured on one day, put that day in its name as YYYY-MM-DD"
    )


def time_of_single_map(attributes: Attributes, file_name: str) -> datetime:
    """The keys of `attributes` are in lower case."""
    if period := _stated_period(attributes):
        start, end, keys = period
        return time_within(start, start, end, f"its {keys}")
    if re.search(r"time: *(mean|median)", attributes.get("cell_methods", "")):
        raise not_daily("its cell_methods, with no day stated,")
    refuse_long_means(attributes, [], file_name)
    return day_from_name(file_name)


def time_within(stamp: datetime, start: datetime, end: datetime, evidence: str) -> datetime:
    """A step belongs to the day of its middle, whichever end its stamp marks."""
    if abs(end - start) > _LONGEST_STEP:
        raise not_daily(evidence)
    middle = start + (end - start) / 2
    return stamp if stamp.date() == middle.date() else middle


def refuse_long_means(attributes: Attributes, times: Sequence[datetime], file_name: str) -> None:
    """Without bounds, a monthly mean looks like a map of the month's first day."""
    gaps = [later - earlier for earlier, later in pairwise(sorted(times))]
    resolution = attributes.get("time_coverage_resolution", "")
    if gaps and min(gaps) <= _LONGEST_STEP:
        return
    if _ISO_DURATION_OVER_A_DAY.match(resolution):
        raise not_daily("its time_coverage_resolution")
    if resolution:
        return
    labels = [attributes.get("title", ""), attributes.get("long_name", ""), file_name]
    for label in labels:
        if _LONG_MEAN.search(label.casefold()):
            raise not_daily(f"the words {label!r}")
    if command := _AVERAGING_COMMAND.search(attributes.get("history", "")):
        raise not_daily(f"the {command[0]} in its history")
    if gaps and min(gaps) >= _LONG_GAP and not any("daily" in x.casefold() for x in labels):
        raise BadInputError(
            f"its time steps are {min(gaps).days} or more days apart, so they may be means over "
            "several days, which cannot be used; if each was measured on one day, give the file "
            "the attribute time_coverage_resolution = P1D"
        )
    if not gaps and (period := _stated_period(attributes)):
        time_within(period[0], *period[:2], f"its {period[2]}")


def not_daily(evidence: str) -> BadInputError:
    return BadInputError(f"going by {evidence} it holds means over several days, not daily maps")


def _stated_period(attributes: Attributes) -> tuple[datetime, datetime, str] | None:
    for first, last in _PERIOD_KEYS:
        if start := _parse(attributes.get(first, "")):
            return start, _parse(attributes.get(last, "")) or start, f"{first} and {last}"
    return None


def _parse(text: str) -> datetime | None:
    with suppress(ValueError):
        parsed = datetime.fromisoformat(text.strip())
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    return None
