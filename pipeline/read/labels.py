"""Works out a gridded file's quantity and NO2 variable from its name and its labels."""

import re
from collections.abc import Mapping

from pipeline.core.errors import BadInputError
from pipeline.core.settings import Quantity

# These are the good values of quality flags that are known by their names alone.
GOOD_FLAGS = {"main_data_quality_flag": [0.0]}

# TEMPO's variables do not name their gas.
_NO2 = re.compile(r"no2|nitrogen.?dioxide|vertical_column_(troposphere|total)")
_OTHER_GAS = re.compile(
    r"formaldehyde|sul(f|ph)ur.?dioxide|ozone|carbon.?monoxide|methane|aerosol"
    r"|(?<![a-z0-9])(hcho|so2|o3|ch4|co(?=[_ ]column))(?![a-z0-9])"
)
_QUANTITIES = (
    ("slant", r"slant"),
    ("total", r"summed"),
    ("tropospheric", r"trop(?!omi|ic|opause|oli)"),
    ("stratospheric", r"strat(?![a-np-z])"),
    ("total", r"total|atmosphere_mole_content|no2_column_number_density|columnamountno2|tcno2"),
)
_NOT_THE_COLUMN = re.compile(
    r"sigma|err|precision|uncertain|std|deviation|count|nobs|weight|flag|amf|air.?mass|slant|strat"
    r"|validity|sample|^(min|max)_"
)


def stated_quantity(*descriptions: str | None) -> str | None:
    """Gives the quantity from the first description that names one."""
    for description in filter(None, descriptions):
        for quantity, pattern in _QUANTITIES:
            if re.search(pattern, description.casefold()):
                return quantity
    return None


def is_concentration(unit: str | None) -> bool:
    return bool(re.search(r"kg.{0,4}kg|mol.{0,4}mol|pp[mbt]|m(\*\*|\^)?-?3", unit or ""))


def refuse_other_gas(*descriptions: str) -> None:
    """Goes by the first description that names a gas."""
    for description in map(str.casefold, descriptions):
        if _NO2.search(description):
            return
        if gas := _OTHER_GAS.search(description):
            raise BadInputError(f"going by {description.strip()!r} it holds {gas[0]}, not NO2")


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
    nameless = [
        name for name in names if re.fullmatch(r"b(and)?_?\d+|(band_)?data|__.*__", name.lower())
    ]
    # OMNO2d has each column with its cloudy pixels and without them.
    screened = [name for name in of_quantity if "cloudscreened" in name.casefold()]
    for candidates in (of_quantity, screened, of_no2, nameless):
        if len(candidates) == 1:
            return candidates[0]
    refuse_other_gas(listing)
    raise BadInputError(
        f"cannot tell which of its maps is NO2 ({listing}). If they are different quantities of "
        "one day, pass --variable; if they are different days, each needs its date in its name"
    )
