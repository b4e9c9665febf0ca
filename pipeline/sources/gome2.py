"""GOME-2 Level 2 granules in HDF5: near-real-time (NTO) and offline (OTO), format 2 onward."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pipeline import days
from pipeline.errors import BadInputError
from pipeline.grid import Doubles
from pipeline.settings import Screening
from pipeline.sources import units
from pipeline.sources.footprints import Footprints, usable_corners
from pipeline.sources.labels import GOME2, SIMULATED_GOME2

EPOCH = np.datetime64("1950-01-01", "ms")
MILLISECONDS_PER_DAY = 86_400_000
# In the order A, B, C, D the corners would make a bow-tie.
RING = "BDCA"
BACK_SCAN = 3

_COLUMNS = {"tropospheric": "TOTAL_COLUMNS/NO2Tropo", "total": "DETAILED_RESULTS/NO2/VCDCorrected"}
_KINDS = {"O3MNTO": "near-real-time", "O3MOTO": "offline"}
_SATELLITE_IDS = {"M01": "B", "M02": "A", "M03": "C"}
_OLDEST_FORMAT = 2
_FIRST_FORMAT_WITH_ABSOLUTE_ERRORS = 3
# An offline orbit has about 15,000 pixels in under ten fit windows.
LARGEST_VALUES = 2_000_000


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
    with h5py.File(path) as file:
        header = file["META_DATA"]
        kind, version = _identify(header)
        footprints, counts = _read_footprints(file, version, screening)
        revision = _text(header, "Revision")
        return Granule(
            kind=kind,
            revision=int(revision) if revision.isdecimal() else 0,
            instrument=SIMULATED_GOME2 if "Simulated" in header.attrs else GOME2,
            satellite=_satellite(path.name, header),
            footprints=footprints,
            counts=counts,
        )


def _identify(header: h5py.Group) -> tuple[str, int]:
    found = [_text(header, key) for key in ("InstrumentID", "ProcessingLevel", "ProductType")]
    if found[:2] != ["GOME", "02"] or found[2] not in _KINDS:
        raise BadInputError(f"it is not a GOME-2 NTO or OTO product; its header says {found}")
    version = _text(header, "ProductFormatVersion")
    if not version[:1].isdecimal() or int(version[0]) < _OLDEST_FORMAT:
        raise BadInputError(f"its format version is {version!r}; versions from 2 on are read")
    return _KINDS[found[2]], int(version[0])


def _read_footprints(
    file: h5py.File, version: int, screening: Screening
) -> tuple[Footprints, dict[str, int]]:
    time, has_time = _read_time(file)
    no2, sigma = _read_column(file, _COLUMNS[screening.quantity], version)
    lon, lat = (
        np.stack([_read(file, f"GEOLOCATION/{axis}{corner}") for corner in RING], 1, dtype="f8")
        for axis in ("Longitude", "Latitude")
    )
    if {no2.shape, sigma.shape, lon.shape[:-1], lat.shape[:-1]} != {time.shape}:
        raise BadInputError("its datasets differ in their number of pixels")
    with np.errstate(invalid="ignore"):
        lon, has_corners = usable_corners(lon, lat)
    scan = _read(file, "GEOLOCATION/IndexInScan")
    cloud = _read(file, "CLOUD_PROPERTIES/CloudFraction")
    tests = {
        "no time": has_time,
        "bad corners": has_corners,
        "back scan": (scan >= 0) & (scan < BACK_SCAN),
        "cloud": (cloud >= 0) & (cloud <= screening.max_cloud_fraction),
        "no value": abs(no2) <= units.LARGEST_MOLECULES_CM2,
        "quality flags": _unflagged(_no2_quality_flags(file), screening.quality_flags_mask),
    }
    if screening.tropo_flag_mask:
        flags = _read(file, "DETAILED_RESULTS/NO2/NO2Tropo_Flag")
        tests["tropospheric flag"] = _unflagged(flags, screening.tropo_flag_mask)
    passed, counts = np.ones(len(time), bool), {}
    for reason, passes in tests.items():
        counts[reason] = int((passed & ~passes).sum())
        passed &= passes
    footprints = Footprints(time, lon, lat, np.where(passed, no2, np.nan), sigma)
    return footprints[has_time & has_corners], {"passed": int(passed.sum())} | counts


def _read_time(file: h5py.File) -> tuple[NDArray[np.datetime64], NDArray[np.bool_]]:
    stored = _read(file, "GEOLOCATION/Time")
    day, millisecond = (stored[field].astype(np.int64) for field in ("Day", "MillisecondOfDay"))
    time = EPOCH + day * MILLISECONDS_PER_DAY + millisecond
    first, end = np.datetime64(days.ORIGIN), np.datetime64(days.now().date()) + 2
    # A missing time is stored as day 0, which is before the origin.
    return time, (time >= first) & (time < end) & (millisecond >= 0)


def _read_column(file: h5py.File, name: str, version: int) -> tuple[Doubles, Doubles]:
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


def _read_measured(file: h5py.File, name: str) -> tuple[Doubles, str]:
    """Only the fill value itself is masked: other negative columns are real."""
    dataset = _dataset(file, name)
    stored = dataset[()]
    fill = np.ravel(dataset.attrs.get("FillValue", -1.0)).astype(stored.dtype)[0]
    usable = np.isfinite(stored) & (stored != fill)
    return np.where(usable, stored, np.nan).astype(np.float64), _text(dataset, "Unit")


def _no2_quality_flags(file: h5py.File) -> NDArray[Any]:
    species = [_decode(name) for name in _read(file, "META_DATA/MainSpecies").ravel()]
    if "NO2" not in species:
        raise BadInputError(f"it has no NO2 fit window, only {', '.join(species)}")
    flags = _read(file, "DETAILED_RESULTS/QualityFlags")
    return flags.reshape(len(flags), len(species))[:, species.index("NO2")]


def _unflagged(flags: NDArray[Any], mask: int) -> NDArray[np.bool_]:
    return np.asarray(flags.astype(np.int64) & mask == 0)


def _satellite(file_name: str, header: h5py.Group) -> str | None:
    named = re.search(r"METOP([ABC])", file_name.upper())
    letter = named[1] if named else _SATELLITE_IDS.get(_text(header, "SatelliteID"))
    return letter and f"Metop-{letter}"


def _dataset(file: h5py.File, name: str) -> h5py.Dataset:
    try:
        dataset = h5py.Dataset(h5py.h5d.open(file.id, name.encode()), readonly=True)
    except KeyError:
        raise BadInputError(f"it has no {name}") from None
    if dataset.size > LARGEST_VALUES:
        raise BadInputError(f"{name} has {dataset.size} values; the limit is {LARGEST_VALUES}")
    return dataset


def _read(file: h5py.File, name: str) -> NDArray[Any]:
    return np.asarray(_dataset(file, name)[()])


def _text(holder: h5py.HLObject, key: str) -> str:
    return _decode(np.ravel(holder.attrs.get(key, ""))[0])


def _decode(value: object) -> str:
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value)).strip("\0 ")
