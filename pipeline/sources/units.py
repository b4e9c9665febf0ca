"""Column units, as files spell them, to molecules/cm2."""

import re
import unicodedata

from pipeline.errors import BadInputError

# Sixty times the highest column that a satellite pixel plausibly holds.
LARGEST_MOLECULES_CM2 = 1e19

_AVOGADRO = 6.02214076e23
_DOBSON_UNIT = 2.6867e16
_FACTORS = {
    "molec/cm2": 1.0,
    "/cm2": 1.0,
    # The AC SAF's abbreviation of molecules. Moles would fail the check of plausible values.
    "mol/cm2": 1.0,
    "pmolec/cm2": 1e15,
    "molec/m2": 1e-4,
    "mol/m2": _AVOGADRO * 1e-4,
    "mmol/m2": _AVOGADRO * 1e-7,
    "umol/m2": _AVOGADRO * 1e-10,
    "du": _DOBSON_UNIT,
}
_SPELLINGS = (
    (r"[\u03bc]|micro", "u"),
    (r"\u2212", "-"),
    (r"^(?:1\s*x\s*|x\s*)?10\s*(?:\^|\*\*)?\s*\{?([-+]?\d+)\}?", r"1e\1"),
    (r"(?<=[a-z])\.|\.(?=[a-z])|[\s^*{}()\u00b7]", ""),
    (r"molecules?|molecs", "molec"),
    (r"moles?(?!c)", "mol"),
    (r"dobson(units?)?", "du"),
    (r"per", "/"),
    (r"(cm|m)-2$", r"/\g<1>2"),
)


def factor(unit: str) -> float | None:
    """What a value in `unit` is multiplied by to give molecules/cm2; None if it is no column."""
    text = unicodedata.normalize("NFKC", unit).casefold().strip()
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text)
    match = re.fullmatch(r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?)?(.*)", text)
    if match is None or match[2] not in _FACTORS:
        return None
    return float(match[1] or 1) * _FACTORS[match[2]]


def settle(stated: str | None, given: str | None) -> float:
    """The factor for a file that states one unit, or none, and a user who gave one, or none."""
    own = factor(stated) if stated else None
    if given is None:
        if own is None:
            problem = f"its unit {stated!r} is not a column unit" if stated else "it states no unit"
            raise BadInputError(f"{problem}; pass --units with mol/m2, molecules/cm2 or DU")
        return own
    chosen = factor(given)
    if chosen is None:
        raise BadInputError(f"--units {given!r} is unknown; use mol/m2, molecules/cm2 or DU")
    if own not in (None, chosen):
        raise BadInputError(f"it states the unit {stated!r}, which --units {given!r} contradicts")
    return chosen
