"""GOME-2 Level 2 granules in HDF5: near-real-time (NTO) and offline (OTO), format 2 onward."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.core import days, units
from pipeline.core.errors import BadInputError
from pipeline.core.grid import Doubles
from pipeline.core.settings import Screening
from pipeline.read.footprints import Footprints, usable_corners
from pipeline.read.hdf5 import Hdf5, open_hdf5
from pipeline.read.labels import GOME2, SIMULATED_GOME2

EPOCH = np.datetime64("1950-01-01", "ms")
MILLISECONDS_PER_DAY = 86_400_000
# In the order A, B, C, D the corners would make a bow-tie.
RING = "BDCA"
BACK_SCAN = 3
TIME_TYPE = np.dtype([("Day", "<i4"), ("MillisecondOfDay", "<i4")])
HEADER = "META_DATA"
TROPOSPHERIC_FLAG = "DETAILED_RESULTS/NO2/NO2Tropo_Flag"
COLUMNS = {"tropospheric": "TOTAL_COLUMNS/NO2Tropo", "total": "DETAILED_RESULTS/NO2/VCDCorrected"}

_KINDS = {"O3MNTO": "near-real-time", "O3MOTO": "offline"}
_SATELLITE_IDS = {"M01": "B", "M02": "A", "M03": "C"}
_OLDEST_FORMAT = 2
_FIRST_FORMAT_WITH_ABSOLUTE_ERRORS = 3


@dataclass(frozen=True)
class Granule:
    kind: str
    revision: int
    instrument: str
    satellite: str | None
    footprints: Footprints
    # How many pixels passed, and how many each test was the first to reject.
    counts: dict[str, int]


def read_granule(path: Path, screening: Screening) -> Granule:
    with open_hdf5(path) as file:
        kind = _kind(file)
        footprints, counts = _read_footprints(file, screening)
        revision = file.text(HEADER, "Revision")
        return Granule(
            kind=kind,
            revision=int(revision) if re.fullmatch(r"[0-9]{1,15}", revision) else 0,
            instrument=SIMULATED_GOME2 if file.text(HEADER, "Simulated") else GOME2,
            satellite=satellite(path.name, file),
            footprints=footprints,
            counts=counts,
        )


def read_footprints(path: Path, screening: Screening) -> Footprints:
    """Of a granule that `read_granule` has accepted before."""
    with open_hdf5(path) as file:
        return _read_footprints(file, screening)[0]


def _kind(file: Hdf5) -> str:
    found = [file.text(HEADER, key) for key in ("InstrumentID", "ProcessingLevel", "ProductType")]
    if found[:2] != ["GOME", "02"] or found[2] not in _KINDS:
        raise BadInputError(f"it is not a GOME-2 NTO or OTO product; its header says {found}")
    return _KINDS[found[2]]


def _format_version(file: Hdf5) -> int:
    version = file.text(HEADER, "ProductFormatVersion")
    if not version[:1].isdecimal() or int(version[0]) < _OLDEST_FORMAT:
        raise BadInputError(f"its format version is {version!r}; versions from 2 on are read")
    return int(version[0])


def _read_footprints(file: Hdf5, screening: Screening) -> tuple[Footprints, dict[str, int]]:
    version = _format_version(file)
    time, has_time = _read_time(file)
    no2, sigma = _read_column(file, COLUMNS[screening.quantity], version)
    lon, lat = (
        np.stack([file.read(f"GEOLOCATION/{axis}{corner}") for corner in RING]).T
        for axis in ("Longitude", "Latitude")
    )
    _check_one_per_pixel(time, no2, sigma, lon.T[0], lat.T[0])
    with np.errstate(invalid="ignore"):
        lon, has_corners = usable_corners(lon, lat)
    scan = file.read("GEOLOCATION/IndexInScan")
    cloud = file.read("CLOUD_PROPERTIES/CloudFraction")
    tests = {
        "no time": has_time,
        "bad corners": has_corners,
        "back scan": (scan >= 0) & (scan < BACK_SCAN),
        "cloud": (cloud >= 0) & (cloud <= screening.max_cloud_fraction),
        "no value": abs(no2) <= units.LARGEST_MOLECULES_CM2,
        "quality flags": _unflagged(no2_quality_flags(file), screening.quality_flags_mask),
    }
    if screening.tropo_flag_mask:
        flags = file.read(TROPOSPHERIC_FLAG)
        tests["tropospheric flag"] = _unflagged(flags, screening.tropo_flag_mask)
    if len(time) and not (has_time & has_corners).any():
        raise BadInputError("none of its pixels has both a possible time and possible corners")
    passed, counts = np.ones(len(time), bool), {}
    for reason, passes in tests.items():
        _check_one_per_pixel(time, passes)
        counts[reason] = int(np.count_nonzero(passed & ~passes))
        passed &= passes
    footprints = Footprints(time, lon, lat, np.where(passed, no2, np.nan), sigma)
    return footprints[has_time & has_corners], {"passed": int(passed.sum())} | counts


def _check_one_per_pixel(*arrays: NDArray[Any]) -> None:
    if any(each.shape != (arrays[0].size,) for each in arrays):
        raise BadInputError("its datasets differ in their number of pixels")


def _read_time(file: Hdf5) -> tuple[NDArray[np.datetime64], NDArray[np.bool_]]:
    stored = file.read("GEOLOCATION/Time", TIME_TYPE)
    day, millisecond = (stored[field].astype(np.int64) for field in ("Day", "MillisecondOfDay"))
    time = EPOCH + (day * MILLISECONDS_PER_DAY + millisecond).astype("timedelta64[ms]")
    first, end = np.datetime64(days.ORIGIN), np.datetime64(days.now().date() + 2 * days.ONE_DAY)
    # A missing time is stored as day 0, which is before the origin.
    return time, (time >= first) & (time < end) & (millisecond >= 0)


def _read_column(file: Hdf5, name: str, version: int) -> tuple[Doubles, Doubles]:
    no2, unit = _read_measured(file, name)
    if unit and units.factor(unit) != 1:
        raise BadInputError(f"{name} is in {unit!r}, not molecules/cm2")
    if f"{name}_Error" not in file:
        return no2, np.full_like(no2, np.nan)
    error, error_unit = _read_measured(file, f"{name}_Error")
    # HARP, the reference reader, takes the corrected column's error as absolute in every format.
    percent = version < _FIRST_FORMAT_WITH_ABSOLUTE_ERRORS and name.startswith("TOTAL_COLUMNS")
    if percent or error_unit == "%":
        error = error * no2 / 100
    return no2, np.where(abs(error) <= units.LARGEST_MOLECULES_CM2, abs(error), np.nan)


def _read_measured(file: Hdf5, name: str) -> tuple[Doubles, str]:
    """Only the fill value itself is masked: other negative columns are real."""
    stored = file.read(name)
    fill = file.number(name, "FillValue", -1.0)
    # The attribute can be float64 where the data are float32.
    is_fill = abs(stored - fill) <= 1e-7 * abs(fill)
    return np.where(np.isfinite(stored) & ~is_fill, stored, np.nan), file.text(name, "Unit")


def no2_quality_flags(file: Hdf5) -> NDArray[Any]:
    species = file.texts(f"{HEADER}/MainSpecies")
    if "NO2" not in species:
        raise BadInputError(f"it has no NO2 fit window, only {', '.join(species)}")
    flags = file.read("DETAILED_RESULTS/QualityFlags")
    return flags.reshape(len(flags), len(species))[:, species.index("NO2")]


def _unflagged(flags: NDArray[Any], mask: int) -> NDArray[np.bool_]:
    return np.asarray(flags.astype(np.int64) & mask == 0)


def satellite(file_name: str, file: Hdf5) -> str | None:
    named = re.search(r"METOP([ABC])", file_name.upper())
    letter = named[1] if named else _SATELLITE_IDS.get(file.text(HEADER, "SatelliteID"))
    return letter and f"Metop-{letter}"
