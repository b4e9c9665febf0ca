"""Simulates where GOME-2 looks, and writes its measurements in the layout of a real granule."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from io import BytesIO
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pipeline.core.grid import Doubles, Grid
from pipeline.read.gome2 import BACK_SCAN, EPOCH, MILLISECONDS_PER_DAY, TIME_TYPE
from pipeline.simulator import atmosphere

GRANULE = timedelta(minutes=3)
READOUTS_PER_SCAN = 32
FORWARD_READOUTS = 24
READOUT_SECONDS = 0.1875
PIXELS = 960

# The sun-synchronous track has 412 orbits in 29 days, southward over the equator at 09:30 local.
_PERIOD_SECONDS = 29 * 86400 / 412
_INCLINATION = np.radians(98.7)
_NODE_LOCAL_HOURS = 9.5
_EARTH_RADIUS_KM = 6371
_SWATH_KM = 1920
_PIXEL_LENGTH_KM = 40
_EPOCH = datetime(2019, 1, 1, tzinfo=UTC)
# Each satellite had flown this many orbits by the epoch. The two are half an orbit apart.
_ORBITS_AT_EPOCH = {"B": 32620.0, "C": 780.5}

_FILL = -1.0
_CORNERS = {"A": (0, 0), "B": (0, 1), "C": (1, 0), "D": (1, 1), "Centre": (0.5, 0.5)}
_SAMPLES = [(across, along) for across in (1 / 6, 1 / 2, 5 / 6) for along in (1 / 4, 3 / 4)]
_SPECIES = ("O3", "NO2", "SO2", "HCHO")
_STRATOSPHERE_MOLECULES_CM2 = 2.8e15
_NOISE_FLOOR_MOLECULES_CM2 = 0.4e15
_NOISE_SHARE = 0.2
_FLAGGED_SHARE = 0.01
_RETRIEVED_BELOW_CLOUD_FRACTION = 0.6


@dataclass(frozen=True)
class Overpass:
    """An overpass is three minutes of one satellite's flight, and gives one granule."""

    satellite: str
    start: datetime

    @property
    def end(self) -> datetime:
        return self.start + GRANULE

    @property
    def orbit(self) -> int:
        return round(self._orbits)

    @property
    def is_sunlit(self) -> bool:
        return abs(self._orbits - self.orbit) < 1 / 5

    def ground(self, across: float, along: float) -> tuple[Doubles, Doubles]:
        """Gives the longitude and latitude of one spot in each pixel. (0.5, 0.5) is its centre."""
        scan, readout = np.divmod(np.arange(PIXELS), READOUTS_PER_SCAN)
        back = (readout - FORWARD_READOUTS + across) / (READOUTS_PER_SCAN - FORWARD_READOUTS)
        swath = np.where(
            readout < FORWARD_READOUTS, (readout + across) / FORWARD_READOUTS, 1 - back
        )
        seconds = scan * READOUTS_PER_SCAN * READOUT_SECONDS
        return self._locate(seconds, (0.5 - swath) * _SWATH_KM, (along - 0.5) * _PIXEL_LENGTH_KM)

    def reaches(self, west: float, south: float, east: float, north: float) -> bool:
        lon, lat = _centres(self)
        return bool(((lon >= west) & (lon <= east) & (lat >= south) & (lat <= north)).any())

    @property
    def _orbits(self) -> float:
        elapsed = (self.start - _EPOCH).total_seconds()
        return _ORBITS_AT_EPOCH[self.satellite] + elapsed / _PERIOD_SECONDS

    def _locate(
        self, seconds: Doubles, east_km: Doubles, ahead_km: float
    ) -> tuple[Doubles, Doubles]:
        flown = 2 * np.pi * (self._orbits + seconds / _PERIOD_SECONDS)
        angle, aside = flown + ahead_km / _EARTH_RADIUS_KM, east_km / _EARTH_RADIUS_KM
        # x points to the descending node and z to the north pole.
        forward = np.cos(aside) * np.sin(angle)
        x = np.cos(aside) * np.cos(angle)
        y = forward * np.cos(_INCLINATION) + np.sin(aside) * np.sin(_INCLINATION)
        z = np.sin(aside) * np.cos(_INCLINATION) - forward * np.sin(_INCLINATION)
        hours = ((self.start - _EPOCH).total_seconds() + seconds) / 3600
        lon = np.degrees(np.arctan2(y, x)) + 15 * (_NODE_LOCAL_HOURS - hours)
        return (lon + 180) % 360 - 180, np.degrees(np.arcsin(z))


# Each search of the stand-in asks about the same overpasses again.
@lru_cache(maxsize=4096)
def _centres(overpass: Overpass) -> tuple[Doubles, Doubles]:
    return overpass.ground(0.5, 0.5)


def overpasses(grid: Grid, start: datetime, end: datetime) -> Iterator[Overpass]:
    """Yields the daylight overpasses of the grid that overlap that time, oldest first."""
    middle = (grid.west + grid.east) / 2
    for number in range((start - _EPOCH) // GRANULE, -((_EPOCH - end) // GRANULE)):
        time = _EPOCH + number * GRANULE
        hours_from_node = (time.hour + time.minute / 60 + middle / 15 - _NODE_LOCAL_HOURS + 12) % 24
        if abs(hours_from_node - 12) < 2 + (grid.east - grid.west) / 30:
            for satellite in _ORBITS_AT_EPOCH:
                each = Overpass(satellite, time)
                if each.is_sunlit and each.reaches(grid.west, grid.south, grid.east, grid.north):
                    yield each


def file_name(overpass: Overpass) -> str:
    return (
        f"S-O3M_GOME_O3-NO2-NO2Tropo-SO2-HCHO_L2_{overpass.start:%Y%m%d%H%M%S}_003_"
        f"METOP{overpass.satellite}_{overpass.orbit}_DLR_06.HDF5"
    )


@lru_cache(maxsize=256)
def simulate(overpass: Overpass, format_version: int = 3) -> bytes:
    """The same overpass always gives the same bytes."""
    content = BytesIO()
    with h5py.File(content, "w") as file:
        _write_header(file.create_group("META_DATA"), format_version)
        for name, values in _geolocation(overpass).items():
            _write(file, f"GEOLOCATION/{name}", values)
        _write_retrieval(file, overpass, format_version)
    return content.getvalue()


def _write_header(header: h5py.Group, format_version: int) -> None:
    attributes = {
        "InstrumentID": "GOME",
        "ProcessingLevel": "02",
        "ProductType": "O3MNTO",
        "ProductFormatVersion": f"{format_version}.0",
        "ProductContents": "O3,NO2,NO2Tropo,SO2,HCHO",
        "Revision": "06",
        "Simulated": "by no2fill; these are not measurements",
    }
    header.attrs.update({key: np.array([text], "S") for key, text in attributes.items()})
    header["MainSpecies"] = np.array(_SPECIES, "S")


def _geolocation(overpass: Overpass) -> dict[str, NDArray[Any]]:
    pixel = np.arange(PIXELS, dtype=np.int32)
    readout = pixel % READOUTS_PER_SCAN
    start = (np.datetime64(overpass.start.replace(tzinfo=None), "ms") - EPOCH).astype(np.int64)
    milliseconds = start + (pixel * READOUT_SECONDS * 1000).astype(np.int64)
    time = np.empty(PIXELS, TIME_TYPE)
    time["Day"], time["MillisecondOfDay"] = np.divmod(milliseconds, MILLISECONDS_PER_DAY)
    datasets: dict[str, NDArray[Any]] = {
        "Time": time,
        "SubPixelInScan": readout,
        "IndexInScan": readout // (FORWARD_READOUTS // BACK_SCAN),
    }
    for corner, spot in _CORNERS.items():
        lon, lat = overpass.ground(*spot)
        datasets[f"Longitude{corner}"] = lon % 360
        datasets[f"Latitude{corner}"] = lat
    return datasets


def _write_retrieval(file: h5py.File, overpass: Overpass, format_version: int) -> None:
    day = overpass.start.date()
    random = np.random.default_rng([int(overpass.start.timestamp()), ord(overpass.satellite)])
    lon, lat = np.stack([overpass.ground(*spot) for spot in _SAMPLES], 1)
    truth = atmosphere.no2_molecules_cm2(day, lon, lat).mean(0)
    cloud = atmosphere.cloud_fraction(day, *overpass.ground(0.5, 0.5))
    error = np.hypot(_NOISE_FLOOR_MOLECULES_CM2, _NOISE_SHARE * truth)
    flagged = random.random(PIXELS) < _FLAGGED_SHARE
    column = truth + error * random.standard_normal(PIXELS) * np.where(flagged, 20, 1)
    retrieved = cloud < _RETRIEVED_BELOW_CLOUD_FRACTION
    tropospheric = np.where(retrieved, column, np.nan)
    total = column + _STRATOSPHERE_MOLECULES_CM2
    for name, values in (
        ("TOTAL_COLUMNS/NO2Tropo", tropospheric),
        ("TOTAL_COLUMNS/NO2", total - 0.5 * truth),
        ("DETAILED_RESULTS/NO2/VCDCorrected", total),
    ):
        _write(file, name, values, "mol/cm2")
        if format_version == 2 and name.startswith("TOTAL_COLUMNS"):  # noqa: PLR2004
            _write(file, f"{name}_Error", 100 * error / abs(values), "%")
        else:
            _write(file, f"{name}_Error", np.where(np.isnan(values), np.nan, error), "mol/cm2")
    _write(file, "CLOUD_PROPERTIES/CloudFraction", cloud)
    flags = np.zeros((PIXELS, len(_SPECIES)), np.int32)
    flags[flagged, _SPECIES.index("NO2")] = 4
    _write(file, "DETAILED_RESULTS/QualityFlags", flags)
    _write(file, "DETAILED_RESULTS/NO2/NO2Tropo_Flag", (~retrieved).astype(np.int32))


def _write(file: h5py.File, name: str, values: NDArray[Any], unit: str = "-") -> None:
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, nan=_FILL).astype(np.float32)
    dataset = file.create_dataset(name, data=values)
    if values.dtype.names is None:
        dataset.attrs.update(FillValue=np.array([_FILL], values.dtype), Unit=np.array([unit], "S"))
