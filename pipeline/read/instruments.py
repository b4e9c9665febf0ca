"""The instruments whose granules can be read, and what follows from an instrument's name."""

import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from pipeline.core.errors import BadInputError, SettingsError
from pipeline.core.settings import Screening
from pipeline.home.folder import Contents, Home

if TYPE_CHECKING:
    from pipeline.core.findings import Findings
    from pipeline.read.granule import Footprints, Granule

_COARSE_KM = 20


class Reader(Protocol):
    """Each instrument has a module with these functions."""

    def recognises(self, path: Path) -> bool: ...

    def read_granule(self, path: Path, screening: Screening) -> Granule: ...

    def read_footprints(self, path: Path, screening: Screening) -> Footprints:
        """This is a quicker read, for a granule that has been accepted before."""

    def examine(self, path: Path, screening: Screening) -> Findings:
        """Tests a granule against each thing that the reader assumes, for `no2fill check`."""


@dataclass(frozen=True)
class Instrument:
    """Holds all that differs between instruments, for the code outside `read/` and `fetch/`."""

    name: str
    # This regular expression matches the ways in which files spell the name, in capitals.
    spelling: str
    # Exports describe one of its measurements in these words.
    column: str
    # A footprint on its slanted track can reach this far, north-south and east-west.
    footprint_km: tuple[float, float]
    satellites: tuple[str, ...]
    retired_satellites: tuple[str, ...]
    # This is a key of `pipeline.polling.SOURCES`.
    source: str
    # The module is imported on first use, since most commands read no granule.
    reader_module: str

    @property
    def reader(self) -> Reader:
        return cast("Reader", import_module(self.reader_module))

    @property
    def is_coarse(self) -> bool:
        """A coarse footprint is too wide to show a town's plume."""
        return min(self.footprint_km) > _COARSE_KM


GOME2 = Instrument(
    name="GOME-2",
    spelling=r"GOME[-_ ]?2(?:[-_ /(]*(?:METOP[-_ ]?)?[ABC]\)?)?",
    column="mid-morning column at about 80 x 40 km",
    footprint_km=(65, 92),
    satellites=("Metop-B", "Metop-C"),
    retired_satellites=("Metop-A",),
    source="data-store",
    reader_module="pipeline.read.gome2",
)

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
    from pipeline.read.formats import refusing_damage

    with refusing_damage():
        return next((each for each in INSTRUMENTS if each.reader.recognises(path)), None)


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


def describe(contents: Contents, screening: str) -> dict[str, str]:
    """Gives the attributes that say what a home's maps are, for its stores and exports."""
    quantity, instrument = contents.screening.quantity, named(contents.instrument)
    column = instrument.column if instrument else "column"
    return {
        "title": f"Daily {quantity} NO2 column from {contents.instrument}, with its gaps filled",
        "comment": f"A satellite {column}, not a surface concentration.",
        "instrument": contents.instrument,
        "quantity": quantity,
        "screening": screening,
    }
