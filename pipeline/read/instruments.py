"""The instruments whose granules can be read, and what follows from an instrument's name."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from pipeline.core import days
from pipeline.core.errors import BadInputError, SettingsError
from pipeline.core.settings import Screening
from pipeline.home.folder import Contents, Home

if TYPE_CHECKING:
    from pipeline.core.findings import Findings
    from pipeline.core.grid import Grid
    from pipeline.home.inputs import Original
    from pipeline.read.granule import Footprints, Granule

PROCESSOR_STEP = "processor_step"

_COARSE_KM = 20


class Reader(Protocol):
    """Each instrument has a module with these functions."""

    def recognises(self, path: Path) -> bool: ...

    def read_granule(self, path: Path, screening: Screening, grid: Grid | None) -> Granule:
        """It may leave out the pixels that lie far from the grid."""

    def read_footprints(self, path: Path, screening: Screening, grid: Grid) -> Footprints:
        """This is a quicker read, for a granule that has been accepted before."""

    def examine(self, path: Path, screening: Screening) -> Findings:
        """Tests a granule against each thing that the reader assumes, for `no2fill check`."""


class CroppingReader(Reader, Protocol):
    """The module has these functions too, if the instrument's files are too large to keep whole."""

    def crop(
        self, path: Path, target: Path, screening: Screening, grid: Grid, source: Original
    ) -> None:
        """Writes the unscreened pixels that reach the grid, in a file that this reader reads."""

    def original(self, path: Path) -> Original | None:
        """Gives None unless the file is a crop."""


@dataclass(frozen=True)
class Instrument:
    """Holds all that differs between instruments, for the code outside `read/` and `fetch/`."""

    name: str
    # This regular expression matches the ways in which files spell the name, in capitals.
    spelling: str
    # Exports describe one of its measurements in these words.
    column: str
    # A bulletin credits the data in these words.
    credit: str
    # A footprint on its slanted track can reach this far, north-south and east-west.
    footprint_km: tuple[float, float]
    # A grid for it has cells of this size, unless the user chooses another.
    step_degrees: float
    # A home keeps about this much of its inputs for each day and km2.
    kept_bytes_per_km2: float
    # These are the settings of `Screening` that apply to it, besides the quantity.
    screened_by: tuple[str, ...]
    satellites: tuple[str, ...]
    # This is a key of `pipeline.polling.SOURCES`.
    source: str
    # The module is imported on first use, since most commands read no granule.
    reader_module: str
    is_cropped: bool = False
    retired_satellites: tuple[str, ...] = ()
    # Each of these processor versions is known to give the values of the earlier one beside it.
    alike_processors: tuple[tuple[str, str], ...] = ()

    @property
    def key(self) -> str:
        """This is its name on the command line."""
        return self.name.lower().replace("-", "")

    @property
    def simulated_name(self) -> str:
        return f"simulated {self.name}"

    @property
    def cropping_reader(self) -> CroppingReader | None:
        return cast("CroppingReader", self.reader) if self.is_cropped else None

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
    credit="Contains modified EUMETSAT AC SAF data",
    footprint_km=(65, 92),
    step_degrees=0.1,
    kept_bytes_per_km2=0.3,
    screened_by=("max_cloud_fraction", "quality_flags_mask", "tropo_flag_mask"),
    satellites=("Metop-B", "Metop-C"),
    retired_satellites=("Metop-A",),
    source="data-store",
    reader_module="pipeline.read.gome2",
)

TROPOMI = Instrument(
    name="TROPOMI",
    spelling="TROPOMI",
    column="early-afternoon column at about 5.5 x 3.5 km",
    credit="Contains modified Copernicus Sentinel data",
    footprint_km=(7, 10),
    step_degrees=0.05,
    kept_bytes_per_km2=0.8,
    screened_by=("min_qa_value",),
    satellites=("Sentinel-5P",),
    source="tropomi-bucket",
    reader_module="pipeline.read.tropomi",
    is_cropped=True,
    alike_processors=(("1.3", "1.2"), ("2.5", "2.4")),
)

# A home that has no input, and was made for no instrument, polls the first.
INSTRUMENTS = (GOME2, TROPOMI)


def named(name: str | None) -> Instrument | None:
    """Gives None for an instrument that is known only from gridded files, such as OMI."""
    return next((each for each in INSTRUMENTS if re.search(each.spelling, name or "")), None)


def of_home(home: Home) -> Instrument | None:
    name = home.record.instrument_name
    return named(name) if name else INSTRUMENTS[0]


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


def screening_of(contents: Contents) -> dict[str, object]:
    """Gives the settings that screen this instrument's granules."""
    instrument = named(contents.instrument)
    names = instrument.screened_by if instrument else ()
    return contents.screening.model_dump(include={"quantity", *names})


def describe_processors(
    name: str | None, days_of: Mapping[str, Collection[date]]
) -> dict[str, str]:
    """Gives attributes that list a period's processor versions, and warn of any step."""
    instrument, versions = named(name), sorted(days_of, key=lambda x: (min(days_of[x]), x))
    alike = dict(instrument.alike_processors if instrument else ())
    series = {alike.get(minor := each.rpartition(".")[0], minor) for each in versions}
    attributes = {"processor_versions": ", ".join(versions)} if versions else {}
    if len(series) > 1:
        spans = ", ".join(f"{each} ({days.span(days_of[each])})" for each in versions)
        attributes[PROCESSOR_STEP] = (
            f"These days span a step between processor versions: {spans}. A step can shift the "
            "values by tens of percent, so do not read a change across it as a trend."
        )
    return attributes
