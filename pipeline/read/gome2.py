"""GOME-2 Level 2 granules in HDF5: near-real-time (NTO) and offline (OTO), format 2 onward."""

import re
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pipeline.core import units
from pipeline.core.errors import BadInputError
from pipeline.core.findings import Finding, Findings, plausible_columns, plausible_errors
from pipeline.core.grid import Doubles, Grid
from pipeline.core.settings import Screening
from pipeline.read.formats import refusing_damage
from pipeline.read.granule import (
    IMPOSSIBLE,
    Footprints,
    Granule,
    areas_km2,
    is_possible_column,
    is_possible_time,
    screened,
    usable_corners,
)
from pipeline.read.hdf5 import Hdf5, open_hdf5
from pipeline.read.instruments import GOME2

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
# This limits a dataset. An offline orbit has about 15,000 pixels in under ten fit windows.
_LARGEST_VALUES = 2_000_000

# `examine` expects a granule to stay within these limits.
_KNOWN_FORMATS = ("2", "3")
_NAME_TO_PIXEL = np.timedelta64(10, "m")
_MOST_UNUSABLE_SHARE = 0.05
_MOST_FLAGGED_SHARE = 0.5
# Metop-A's narrow swath has 40 x 40 km, and the others 80 x 40 km, more at the swath's edge.
_FOOTPRINT_KM2 = (1000, 8000)
_BACK_SCAN_SHARE = (0.2, 0.3)
# A pixel is exposed for this long by day, and up to eight times as long in twilight.
_EXPOSURE, _LONGEST_EXPOSURES = np.timedelta64(187_500, "us"), 8
_COMMONEST = 5


def recognises(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with open_hdf5(path, _LARGEST_VALUES) as file:
        return HEADER in file


def read_granule(path: Path, screening: Screening, _: Grid | None = None) -> Granule:
    with open_hdf5(path, _LARGEST_VALUES) as file:
        kind = _kind(file)
        footprints, counts = _read_footprints(file, screening)
        name = COLUMNS[screening.quantity]
        if (unit := file.text(name, "Unit")) and units.factor(unit) != 1:
            raise BadInputError(f"{name} is in {unit!r}, not molecules/cm2")
        revision = file.text(HEADER, "Revision")
        return Granule(
            kind=kind,
            revision=int(revision) if re.fullmatch(r"[0-9]{1,15}", revision) else 0,
            instrument=GOME2.simulated_name if file.text(HEADER, "Simulated") else GOME2.name,
            satellite=satellite(path.name, file),
            footprints=footprints,
            counts=counts,
        )


def read_footprints(path: Path, screening: Screening, _: Grid) -> Footprints:
    """This is quicker than `read_granule`, which must have accepted the granule before."""
    with open_hdf5(path, _LARGEST_VALUES) as file:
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
        # In twilight, a pixel of the back scan is too large for its corners to pass.
        "back scan": (scan >= 0) & (scan < BACK_SCAN),
        "bad corners": has_corners,
        "cloud": (cloud >= 0) & (cloud <= screening.max_cloud_fraction),
        "no value": np.isfinite(no2),
        IMPOSSIBLE: is_possible_column(no2),
        "quality flags": _unflagged(no2_quality_flags(file), screening.quality_flags_mask),
    }
    if screening.tropo_flag_mask:
        flags = file.read(TROPOSPHERIC_FLAG)
        tests["tropospheric flag"] = _unflagged(flags, screening.tropo_flag_mask)
    _check_one_per_pixel(time, *tests.values())
    pixels = Footprints(time, lon, lat, no2, sigma, np.zeros(len(time), np.int64))
    return screened(pixels, has_time & has_corners, tests)


def _check_one_per_pixel(*arrays: NDArray[Any]) -> None:
    if any(each.shape != (arrays[0].size,) for each in arrays):
        raise BadInputError("its datasets differ in their number of pixels")


def _read_time(file: Hdf5) -> tuple[NDArray[np.datetime64], NDArray[np.bool_]]:
    stored = file.read("GEOLOCATION/Time", TIME_TYPE)
    day, millisecond = (stored[field].astype(np.int64) for field in ("Day", "MillisecondOfDay"))
    time = EPOCH + (day * MILLISECONDS_PER_DAY + millisecond).astype("timedelta64[ms]")
    # A missing time is stored as day 0, which is before the origin.
    return time, is_possible_time(time) & (millisecond >= 0)


def _read_column(file: Hdf5, name: str, version: int) -> tuple[Doubles, Doubles]:
    no2 = _read_measured(file, name)
    try:
        error = _read_measured(file, f"{name}_Error")
    except BadInputError:
        # Asking first would take as long as the reading.
        if f"{name}_Error" in file:
            raise
        return no2, np.full_like(no2, np.nan)
    # HARP, the reference reader, takes the corrected column's error as absolute in every format.
    percent = name.startswith("TOTAL_COLUMNS") and version < _FIRST_FORMAT_WITH_ABSOLUTE_ERRORS
    if percent or file.text(f"{name}_Error", "Unit") == "%":
        error = error * no2 / 100
    return no2, error


def _read_measured(file: Hdf5, name: str) -> Doubles:
    """Only the fill value itself is masked: other negative columns are real."""
    stored = file.read(name)
    fill = file.number(name, "FillValue", -1.0)
    # The attribute can be float64 where the data are float32.
    is_fill = abs(stored - fill) <= 1e-7 * abs(fill)
    return np.where(np.isfinite(stored) & ~is_fill, stored, np.nan)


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


def examine(path: Path, screening: Screening) -> Findings:
    with refusing_damage(), open_hdf5(path, _LARGEST_VALUES) as file:
        granule = read_granule(path, screening)
        if not len(granule.footprints):
            yield Finding("FAIL", "pixels", "it has none")
            return
        yield from _check_header(file, granule, path.name)
        yield from _check_geometry(file, granule)
        yield from _check_screening(file, granule)
        yield from _check_values(file, granule, screening)


def _check_header(file: Hdf5, granule: Granule, name: str) -> Findings:
    yield Finding("ok", "product", f"{granule.instrument}, {granule.kind}, rev. {granule.revision}")
    version = file.text(HEADER, "ProductFormatVersion")
    yield Finding.of(
        version[0] in _KNOWN_FORMATS, "format", f"version {version}; 2 and 3 are known"
    )
    in_header = satellite("", file)
    if granule.satellite is None:
        yield Finding("note", "satellite", "neither its name nor its header says which")
    else:
        words = f"{granule.satellite}; its header names {in_header or 'none to compare'}"
        yield Finding.of(in_header in (None, granule.satellite), "satellite", words)
    start = granule.footprints.time.min().astype("datetime64[s]")
    words = f"counted in days from 1950, its first pixel is of {start}"
    if stamp := re.search(r"_(\d{4}[01]\d[0-3]\d)(\d{6})_", name):
        named = np.datetime64(datetime.fromisoformat("T".join(stamp.groups())), "s")
        yield Finding.of(abs(named - start) < _NAME_TO_PIXEL, "time", f"{words}; its name, {named}")
    else:
        yield Finding("note", "time", f"{words}; its name has no time to compare")


def _check_geometry(file: Hdf5, granule: Granule) -> Findings:
    counts, footprints = granule.counts, granule.footprints
    forward = max(sum(counts.values()) - counts["back scan"], 1)
    unusable = (counts["no time"] + counts["bad corners"]) / forward
    words = f"{1 - unusable:.0%} of forward pixels have a time, and are convex in the order {RING}"
    yield Finding.of(unusable <= _MOST_UNUSABLE_SHARE, "corners", words)
    exposures = _exposures(footprints)
    km2 = np.median(areas_km2(footprints) / exposures)
    words = f"the median is {km2:.0f} km2 for a daytime exposure; 80 x 40 km is 3200"
    yield Finding.of(_FOOTPRINT_KM2[0] <= km2 <= _FOOTPRINT_KM2[1], "footprints", words)
    scan = file.read("GEOLOCATION/IndexInScan")
    share, words = np.mean(scan == BACK_SCAN), f"IndexInScan is {_commonest(scan)}"
    if (exposures > 1).mean() > _MOST_UNUSABLE_SHARE:
        yield Finding("note", "back scan", f"{words}; scans in twilight are not whole")
    else:
        holds = _BACK_SCAN_SHARE[0] <= share <= _BACK_SCAN_SHARE[1]
        yield Finding.of(holds, "back scan", f"{words}; {BACK_SCAN} should be a quarter")


def _exposures(footprints: Footprints) -> Doubles:
    """Gives each pixel's exposure in daytime ones, from the time to the nearest other pixel."""
    steps = abs(np.diff(footprints.time)) / _EXPOSURE
    nearest = np.minimum(np.append(steps, np.inf), np.insert(steps, 0, np.inf))
    return np.asarray(nearest.round().clip(1, _LONGEST_EXPOSURES))


def _check_screening(file: Hdf5, granule: Granule) -> Findings:
    cloud, counts = file.read("CLOUD_PROPERTIES/CloudFraction"), granule.counts
    outside = np.mean(~((cloud >= 0) & (cloud <= 1)))
    words = f"{1 - outside:.0%} are from 0 to 1"
    yield Finding.of(not (cloud > 1.01).any() and outside < 1, "cloud fraction", words)  # noqa: PLR2004
    flagged, passed = counts["quality flags"], counts["passed"]
    words = (
        f"NO2's are {_commonest(no2_quality_flags(file))}; they reject {flagged} of "
        f"{flagged + passed} clear pixels, and should reject few"
    )
    yield Finding.of(flagged <= _MOST_FLAGGED_SHARE * (flagged + passed), "quality flags", words)
    if TROPOSPHERIC_FLAG in file:
        found = _commonest(file.read(TROPOSPHERIC_FLAG))
        yield Finding("note", "NO2Tropo_Flag", f"{found}; the meaning of its bits is unconfirmed")
    yield Finding("ok", "screening", ", ".join(f"{x}: {count}" for x, count in counts.items()))


def _check_values(file: Hdf5, granule: Granule, screening: Screening) -> Findings:
    name, footprints = COLUMNS[screening.quantity], granule.footprints
    unit = file.text(name, "Unit")
    yield Finding(
        "ok" if unit else "note", "unit", f"{name} states {unit!r}; read as molecules/cm2"
    )
    values = footprints.no2[np.isfinite(footprints.no2)]
    yield plausible_columns(values, screening.quantity)
    if values.size:
        # A number that stands for "missing" repeats, and a retrieved one does not.
        commonest, repeats = Counter(values.tolist()).most_common(1)[0]
        is_hidden = repeats > max(_COMMONEST, _MOST_UNUSABLE_SHARE * values.size)
        words = f"{file.number(name, 'FillValue', -1):g} is masked"
        words += f", but {commonest:g} is in {repeats} pixels that passed" * is_hidden
        yield Finding.of(not is_hidden, "fill value", words)
    yield plausible_errors(footprints.sigma[np.isfinite(footprints.no2)])


def _commonest(values: NDArray[Any]) -> str:
    counts = Counter(values.ravel().tolist()).most_common(_COMMONEST)
    return ", ".join(f"{value:g} ({count / values.size:.0%})" for value, count in sorted(counts))
