"""Converts column units, as files spell them, to molecules/cm2."""

import re
import unicodedata
from functools import lru_cache

from pipeline.core.errors import BadInputError

# This is sixty times the highest column that a satellite pixel plausibly holds.
LARGEST_MOLECULES_CM2 = 1e19

_AVOGADRO = 6.02214076e23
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
    "DU": _DOBSON_UNIT,
}
_FACTORS_BY_SPELLING = {"/cm2": 1.0} | {unit.casefold(): x for unit, x in _FACTORS.items()}
ACCEPTED = (
    f"{', '.join(_FACTORS)}, or one of these after a power of ten, as in '1e15 molec/cm2'"
).replace("mol/cm2", "mol/cm2 (meaning molecules)")
# This matches 1e15, 1.0E+15, 10^15 and x10**15. Superscripts arrive here as plain digits.
_POWER_OF_TEN = re.compile(
    r"(?:1?\s*[x\u00d7]\s*)?(?:1(?:\.0*)?e|10(?:\^|\*\*)?)\{?([-+]?\d\d?)(?!\d)"
)
_SPELLINGS = (
    (r"\u03bc|micro", "u"),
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
    own = factor(stated) if stated else None
    if given is None:
        if own is None:
            problem = f"its unit {stated!r} is not a column unit" if stated else "it states no unit"
            raise BadInputError(
                f"{problem}; pass --units with {ACCEPTED}, and --scale if each stored 1 stands "
                "for more or less than one of that unit"
            )
        return own
    chosen = factor(given)
    if chosen is None:
        raise BadInputError(f"--units {given!r} is unknown; use {ACCEPTED}")
    if own not in (None, chosen):
        raise BadInputError(f"it states the unit {stated!r}, which --units {given!r} contradicts")
    return chosen
