"""Finds the time of a map that has no time axis, and tells daily maps from longer means.

What a file says of itself counts for more than its name.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise

from pipeline.core import days
from pipeline.core.errors import BadInputError

_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_.m]?)(\d\d)\2?(\d\d)(?:\d{4}|\d{6})?(?!\d)")
_STAMP = re.compile(r"(?<!\d)((?:19|20)\d\d-?\d\d-?\d\d)[T_]?(\d\d:?\d\d(?::?\d\d)?)(?!\d)")
_OMI_PRODUCTION_TIME = re.compile(r"v\d+-\d{4}m\d{4}t\d+")
_MONTH = (
    "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    "(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
)
_WRITTEN_DATE = re.compile(rf"\b(?:\d\d? {_MONTH},?|{_MONTH} \d\d?,?) \d{{4}}")
_DATE_RANGE = re.compile(r"\d{4}-?\d\d-?\d\d(-|_to_| to )\d{4}-?\d\d-?\d\d")
_MEAN = r"(?<![a-z])(mean|averaged?|avg|median|composite)s?(?![a-z])"
# Maps with these words are means even if they come a day apart.
_SMOOTHED = re.compile(
    rf"climatolog|((?<![\d.])([2-9]|[1-9]\d+)[- _]?day|running|rolling|moving)[- _]?{_MEAN}"
)
_LONG_MEAN = re.compile(
    r"weekly|monthly|seasonal|yearly|annual|multi.?(year|day)|long.?term"
    r"|(?<![\d.])([2-9]|[1-9]\d+)[- _]?(day|week|month|year)s?[- _]?(mean|av|composite)"
)
_LONG_PERIOD = re.compile(
    rf"(?<!\d)(19|20)\d\d(?!\d)|(?<![a-z])(days|week|month|year|winter|spring|summer|autumn|{_MONTH}\b)"
)
_TIME_AVERAGE = re.compile(r"time.?av(era)?g")
# These are the commands of CDO and NCO that average over time, as they appear in `history`.
_SMOOTHING_COMMAND = re.compile(r"\b(run|yday|ydrun)(mean|avg)\b")
_AVERAGING_COMMAND = re.compile(r"\b(tim|timsel|mon|seas|year|ymon|yseas)(mean|avg)\b|\bncra\b")
_LONG_DURATION = re.compile(
    r"p(0*[1-9]\d*[ymw]|([2-9]|[1-9]\d+)d|(?!0000-00-0[01])\d{4}-\d\d-\d\d)|.*(week|month|season|year|annual)"
)
_SHORT_DURATION = re.compile(r"p(0*1d|t|0000-00-0[01])|daily|(1 ?)?day|.*hour")
# These attributes, in lower case, describe a map in words. "name" is that of its variable or band.
_LABEL_KEYS = ("title", "long_name", "name", "description", "tifftag_imagedescription")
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
# A step that is any longer than an orbit or two does not say when the satellite passed.
LONGEST_OVERPASS = timedelta(hours=4)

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
    are of processing. A period starts at midnight, or ends at the time of day at which it starts.
    """
    found = days_in_name(name)
    stamps = [parse("T".join(each)) for each in _STAMP.findall(name)]
    first = stamps[0] if stamps else None
    if first and found and first.date() == found[0] and first.time() != time():
        is_period = any(x and x != first and x.time() == first.time() for x in stamps)
        has_all_times = len({x.date() for x in stamps if x}) == len(found)
        return first if has_all_times and not is_period else None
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
    refuse_long_means(attributes, [], file_name)
    if period := _stated_period(attributes):
        start, end, keys = period
        return time_within(start, start, end, f"its {keys}")
    return day_from_name(file_name)


def time_within(stamp: datetime, start: datetime, end: datetime, evidence: str) -> datetime:
    """A step belongs to the day of its middle, whichever end its stamp marks."""
    if abs(end - start) > _LONGEST_STEP:
        raise not_daily(evidence)
    middle = start + (end - start) / 2
    return stamp if stamp.date() == middle.date() else middle


def refuse_long_means(attributes: Attributes, times: Sequence[datetime], file_name: str) -> None:
    """Without bounds, a monthly mean looks like a map of the month's first day.

    A mean inherits the attributes of its daily maps, so any word for a mean outweighs those.
    """
    gaps = [later - earlier for earlier, later in pairwise(sorted(times))]
    has_daily_steps = bool(gaps) and min(gaps) <= _LONGEST_STEP
    history = attributes.get("history", "")
    labels = [attributes.get(key, "") for key in _LABEL_KEYS] + [file_name] * (
        not _states_one_day(attributes)
    )
    for label in labels:
        if _SMOOTHED.search(label.casefold()) or (not has_daily_steps and _names_long_mean(label)):
            raise not_daily(f"the words {label!r}")
    command = _SMOOTHING_COMMAND.search(history)
    if command := command or (None if has_daily_steps else _AVERAGING_COMMAND.search(history)):
        raise not_daily(f"the {command[0]} in its history")
    if not has_daily_steps:
        _refuse_long_steps(attributes, min(gaps, default=None), file_name)


def _names_long_mean(label: str) -> bool:
    """A label that names just one day, such as "the mean for 1 March 2021", is of that day."""
    words = re.sub(rf"daily[- _]?{_MEAN}", "", label.casefold())
    dates = len(days_in_name(words)) + len(_WRITTEN_DATE.findall(words))
    # Giovanni says what it averaged over. Any other lone date may be only the first day.
    is_over_one_day = dates == 1 and (" over " in words or _DATE_RANGE.search(words))
    if _LONG_MEAN.search(words) or (_TIME_AVERAGE.search(words) and not is_over_one_day):
        return True
    rest = _WRITTEN_DATE.sub("", _DATE.sub(lambda x: "" if days_in_name(x[0]) else x[0], words))
    return bool(re.search(_MEAN, words) and (dates > 1 or _LONG_PERIOD.search(rest)))


def _refuse_long_steps(attributes: Attributes, gap: timedelta | None, file_name: str) -> None:
    """`gap` is the shortest time between the file's steps, or None if it has only one."""
    for key in ("time_coverage_resolution", *["time_coverage_duration"] * (gap is None)):
        if _LONG_DURATION.match(attributes.get(key, "").casefold()):
            raise not_daily(f"its {key}")
    is_mean = re.search(r"time: *(mean|median)", attributes.get("cell_methods", ""))
    is_mean = is_mean or re.match("avg", attributes.get("grib_steptype", ""))
    period = _stated_period(attributes) if gap is None else None
    if _has_daily_resolution(attributes):
        return
    if period:
        time_within(period[0], *period[:2], f"its {period[2]}")
    elif gap is None and _DATE_RANGE.search(file_name) and days_in_name(file_name)[1:]:
        raise may_be_means("its name gives a period")
    elif is_mean and (gap or not says_daily(attributes, file_name)):
        raise may_be_means("it says that it is averaged over time")
    elif gap and gap >= _LONG_GAP and not says_daily(attributes, file_name):
        raise may_be_means(f"its time steps are {gap.days} or more days apart")


def says_daily(attributes: Attributes, file_name: str) -> bool:
    labels = (file_name, *(attributes.get(key, "") for key in _LABEL_KEYS))
    return _has_daily_resolution(attributes) or any("daily" in each.casefold() for each in labels)


def _has_daily_resolution(attributes: Attributes) -> bool:
    return bool(_SHORT_DURATION.match(attributes.get("time_coverage_resolution", "").casefold()))


def is_bare_date(attributes: Attributes, times: Sequence[datetime], file_name: str) -> bool:
    """Says whether a file has one map, with a date but no sign that it is of that day alone."""
    is_timed = any(map(_has_time_of_day, times))
    return not (
        times[1:] or _states_one_day(attributes) or is_timed or says_daily(attributes, file_name)
    )


def are_overpass_times(attributes: Attributes, times: Sequence[datetime]) -> bool:
    """The time of a map that stands for a whole day is only a label."""
    period = None if times[1:] else _stated_period(attributes)
    is_long = period is not None and period[1] - period[0] > LONGEST_OVERPASS
    return not is_long and any(map(_has_time_of_day, times))


def _has_time_of_day(stamp: datetime) -> bool:
    return stamp.time() not in (time(), time(12))


def spacing_refusal(bare_dates: Iterable[date]) -> str | None:
    """Gives the reason to refuse files with bare dates, if they are spaced as long means are."""
    found = sorted(set(bare_dates))
    gaps = [(later - earlier).days for earlier, later in pairwise(found)]
    if not gaps[1:] or min(gaps) < _LONG_GAP.days:
        return None
    if any(gap % min(gaps) for gap in gaps) and len({day.day for day in found}) > 1:
        return None
    return (
        f"these files come {min(gaps)} days apart, so they may be means over several days, which "
        'cannot be used; if each was measured on one day, put the word "daily" in its name'
    )


def may_be_means(evidence: str) -> BadInputError:
    return BadInputError(
        f"{evidence}, so it may hold means over several days, which cannot be used; if each map "
        "was measured on one day, give the file the attribute time_coverage_resolution = P1D"
    )


def not_daily(evidence: str) -> BadInputError:
    return BadInputError(f"going by {evidence} it holds means over several days, not daily maps")


def _stated_period(attributes: Attributes) -> tuple[datetime, datetime, str] | None:
    for first, last in _PERIOD_KEYS:
        if start := parse(attributes.get(first, "")):
            return start, parse(attributes.get(last, "")) or start, f"{first} and {last}"
    return None


def _states_one_day(attributes: Attributes) -> bool:
    """A start alone does not say so. no2fill's own GeoTIFFs have the tag `day`."""
    if (period := _stated_period(attributes)) is None:
        return False
    return "day" in attributes or timedelta() < period[1] - period[0] <= _LONGEST_STEP


def parse(text: str) -> datetime | None:
    with suppress(ValueError):
        parsed = datetime.fromisoformat(text.strip())
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    return None
