"""Works out a gridded file's day, quantity and NO2 variable from its name and its labels."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date

from pipeline.core.errors import BadInputError
from pipeline.core.settings import Quantity

_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_.m]?)(\d\d)\2?(\d\d)(?:\d{4}|\d{6})?(?!\d)")
_NO2 = re.compile(r"no2|nitrogen.?dioxide")
_OMI_PRODUCTION_TIME = re.compile(r"v\d+-\d{4}m\d{4}t\d+")
_LONG_MEAN = re.compile(r"weekly|monthly|seasonal|yearly|annual|climatolog")
_QUANTITIES = (
    ("slant", r"slant"),
    ("total", r"summed"),
    ("tropospheric", r"trop(?!omi|ic|opause)"),
    ("stratospheric", r"strat(?![a-np-z])"),
    ("total", r"total|atmosphere_mole_content|no2_column_number_density"),
)
_NOT_THE_COLUMN = re.compile(
    r"sigma|err|precision|uncertain|std|deviation|count|nobs|weight|flag|amf|air.?mass|slant|strat"
)


def days_in_name(name: str) -> list[date]:
    found = set()
    for year, _, month, day in _DATE.findall(_OMI_PRODUCTION_TIME.sub("", name)):
        with suppress(ValueError):
            found.add(date(int(year), int(month), int(day)))
    return sorted(found)


def day_from_name(name: str) -> date:
    found = days_in_name(name)
    if len(found) != 1:
        problem = f"several dates ({', '.join(map(str, found))})" if found else "no date"
        raise BadInputError(
            f"it has no time axis and its name holds {problem}; "
            "name it for its one day, as YYYY-MM-DD or YYYYMMDD"
        )
    return found[0]


def refuse_long_mean(*names: object) -> None:
    for name in map(str, names):
        if _LONG_MEAN.search(name.casefold()):
            raise not_daily(f"the words {name!r}")


def not_daily(evidence: str) -> BadInputError:
    return BadInputError(f"going by {evidence} it holds means over several days, not daily maps")


def stated_quantity(*descriptions: str | None) -> str | None:
    """Gives the quantity from the first description that names one."""
    for description in filter(None, descriptions):
        for quantity, pattern in _QUANTITIES:
            if re.search(pattern, description.casefold()):
                return quantity
    return None


def sigma_names(name: str) -> list[str]:
    return [f"{name}_{word}" for word in ("sigma", "error", "err", "precision", "uncertainty")]


def choose_variable(
    descriptions: Mapping[str, str], wanted: str | None, quantity: Quantity | None
) -> str:
    """Picks the NO2 column among variables or bands, whose names are the keys of `descriptions`."""
    listing = ", ".join(descriptions)
    if wanted is not None:
        if wanted not in descriptions:
            raise BadInputError(f"it has no map called {wanted!r}; it has {listing}")
        return wanted
    if "no2" in descriptions:
        return "no2"
    names = [name for name in descriptions if not _NOT_THE_COLUMN.search(name.casefold())]
    of_no2 = [name for name in names if _NO2.search(f"{name} {descriptions[name]}".casefold())]
    of_quantity = [
        name
        for name in of_no2
        if stated_quantity(f"{name} {descriptions[name]}") == (quantity or "tropospheric")
    ]
    nameless = [name for name in names if re.fullmatch(r"b(and)?_?\d+|data|__.*__", name.lower())]
    for candidates in (of_quantity, of_no2, nameless):
        if len(candidates) == 1:
            return candidates[0]
    raise BadInputError(f"cannot tell which of its maps is NO2 ({listing}); pass --variable")
