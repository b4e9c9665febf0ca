"""The instruments whose granules can be read, and what follows from an instrument's name."""

import re
from pathlib import Path

from pipeline.core.errors import BadInputError, SettingsError
from pipeline.home.folder import Contents, Home
from pipeline.read.formats import refusing_damage
from pipeline.read.gome2 import GOME2
from pipeline.read.granule import Instrument

# A home that has no input yet polls the first.
INSTRUMENTS = (GOME2,)


def named(name: str | None) -> Instrument | None:
    """Gives None for an instrument that is known only from gridded files, such as OMI."""
    return next((each for each in INSTRUMENTS if re.search(each.spelling, name or "")), None)


def of_home(home: Home) -> Instrument | None:
    contents = home.record.contents
    return named(contents.instrument) if contents else INSTRUMENTS[0]


def of_granule(path: Path) -> Instrument | None:
    """Gives None if the file is no instrument's granule."""
    with refusing_damage():
        return next((each for each in INSTRUMENTS if each.recognises(path)), None)


def expected_satellites(home: Home) -> tuple[str, ...]:
    """Lists the satellites that should deliver: those of the setting, or all that are working."""
    instrument, chosen = of_home(home), home.settings.satellites
    if instrument is None:
        return ()
    known = instrument.satellites + instrument.retired_satellites
    if unknown := {*(chosen or ())} - {*known}:
        raise SettingsError(f"satellites names {min(unknown)}, which is none of {', '.join(known)}")
    return instrument.satellites if chosen is None else chosen


def settle_name(stated: str | None, given: str | None) -> str:
    """Gives the instrument's usual name from the file's and the user's, which must agree."""
    names = {_usual_spelling(name) for name in (stated, given) if name and name.strip()}
    if not names:
        raise BadInputError("it names no instrument; pass --instrument, such as TROPOMI or GOME-2")
    if len(names) > 1:
        raise BadInputError(f"it is from {stated!r}, which --instrument {given!r} contradicts")
    return names.pop()


def _usual_spelling(name: str) -> str:
    text = " ".join(name.upper().split())
    for instrument in INSTRUMENTS:
        text = re.sub(f"{instrument.spelling}$", instrument.name, text)
    return text.replace("SIMULATED", "simulated")


def describe(contents: Contents) -> dict[str, str]:
    """Gives the attributes that say what a home's maps are, for its stores and exports."""
    quantity, instrument = contents.screening.quantity, named(contents.instrument)
    column = instrument.column if instrument else "column"
    return {
        "title": f"Daily {quantity} NO2 column from {contents.instrument}, with its gaps filled",
        "comment": f"A satellite {column}, not a surface concentration.",
        "instrument": contents.instrument,
        "quantity": quantity,
        "screening": contents.screening.model_dump_json(),
    }
