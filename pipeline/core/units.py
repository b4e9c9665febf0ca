"""Converts column units, as files spell them, to molecules/cm2."""

import math
import re
import unicodedata
from functools import lru_cache

from pipeline.core.errors import BadInputError

# No atmosphere gives a column outside this range. Its top is three times the highest that a pixel
# over a fire or a city has held, and its bottom five times the worst noise.
LOWEST_MOLECULES_CM2, HIGHEST_MOLECULES_CM2 = -5e16, 5e17
# An error above this is a gap marker.
LARGEST_ERROR_MOLECULES_CM2 = 1e19

_AVOGADRO = 6.02214076e23
_KG_PER_MOLE = 0.0460055
_DOBSON_UNIT = 2.6867e16
_FACTORS = {
    "molec/cm2": 1.0,
    # The AC SAF abbreviates molecules so. Real moles would fail the check of plausible values.
    "mol/cm2": 1.0,
    "Pmolec/cm2": 1e15,
    "molec/m2": 1e-4,
    "mol/m2": _AVOGADRO * 1e-4,
    "mmol/m2": _AVOGADRO * 1e-7,
    "umol/m2": _AVOGADRO * 1e-10,
    "kg/m2": _AVOGADRO * 1e-4 / _KG_PER_MOLE,
    "DU": _DOBSON_UNIT,
}
_FACTORS_BY_SPELLING = (
    {"/cm2": 1.0, "/m2": 1e-4}
    | {unit.casefold(): x for unit, x in _FACTORS.items()}
    | {f"{x}/m2": _FACTORS["kg/m2"] / 1000**power for power, x in enumerate(("g", "mg", "ug"), 1)}
)
# Files put these where they have no unit to state.
_NO_UNIT = re.compile(r"|1|-+|n/?a|none|no ?units?|unitless|dimensionless|unknown|dn|counts?")
ACCEPTED = (
    f"{', '.join(_FACTORS)}, or one of these after a power of ten, as in '1e15 molec/cm2'"
).replace("mol/cm2", "mol/cm2 (meaning molecules)")
# This matches 1e15, 1.0E+15, 10^15 and x10**15. Superscripts arrive here as plain digits.
_POWER_OF_TEN = re.compile(
    r"(?:1?\s*[x\u00d7]\s*)?(?:1(?:\.0*)?e|10(?:\^|\*\*)?)\{?([-+]?\d\d?)(?!\d)"
)
_SPELLINGS = (
    (r"\u03bc|micro", "u"),
    (r"centimet(re|er)s?", "cm"),
    (r"met(re|er)s?", "m"),
    (r"(?:square|sq\.?)\s*(c?m)", r"\g<1>2"),
    (r"\bno2\b", ""),
    (r"(?<=[a-z])\.|\.(?=[a-z])|[\s^*{}()\u00b7]", ""),
    (r"molecules?|molecs|^[#1](?=/)", "molec"),
    (r"moles?(?!c)", "mol"),
    (r"dobson(units?)?", "du"),
    (r"per", "/"),
    (r"((?<!mole)cm|m)-2$", r"/\g<1>2"),
)


@lru_cache
def factor(unit: str) -> float | None:
    """Gives the factor from `unit` to molecules/cm2, or None if that is not a column unit."""
    text = unicodedata.normalize("NFKC", unit).casefold().replace("\u2212", "-").strip()
    scale = _POWER_OF_TEN.match(text)
    text = text[scale.end() if scale else 0 :]
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text)
    if text not in _FACTORS_BY_SPELLING:
        return None
    return _FACTORS_BY_SPELLING[text] * (float(f"1e{scale[1]}") if scale else 1)


def settle(stated: str | None, given: str | None) -> float:
    """Gives the factor to molecules/cm2 from the file's unit and the user's, which must agree."""
    chosen = factor(given) if given else None
    if given is not None and chosen is None:
        raise BadInputError(f"--units {given!r} is unknown; use {ACCEPTED}")
    if stated is None or _NO_UNIT.fullmatch(stated.strip().casefold()):
        if chosen is None:
            raise BadInputError(
                f"it states no unit; pass --units with the one that its maker gives ({ACCEPTED}), "
                "and --scale if each stored 1 stands for more or less than one of that unit"
            )
        return chosen
    if (own := factor(stated)) is None:
        raise BadInputError(f"its unit {stated!r} is not a column unit; those are {ACCEPTED}")
    if chosen and not math.isclose(own, chosen):
        raise BadInputError(f"it states the unit {stated!r}, which --units {given!r} contradicts")
    return own
