"""Where and when the GOME-2 instruments on Metop-B and Metop-C look."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

from pipeline.grid import Doubles, Grid

GRANULE = timedelta(minutes=3)
READOUTS_PER_SCAN = 32
FORWARD_READOUTS = 24
READOUT_SECONDS = 0.1875
PIXELS = 960

# Sun-synchronous: 412 orbits in 29 days, southward over the equator at 09:30 local time.
_PERIOD_SECONDS = 29 * 86400 / 412
_INCLINATION = np.radians(98.7)
_NODE_LOCAL_HOURS = 9.5
_EARTH_RADIUS_KM = 6371
_SWATH_KM = 1920
_PIXEL_LENGTH_KM = 40
_EPOCH = datetime(2019, 1, 1, tzinfo=UTC)
# Orbits flown by the epoch. The two satellites are half an orbit apart.
_ORBITS_AT_EPOCH = {"B": 32620.0, "C": 780.5}


@dataclass(frozen=True)
class Overpass:
    """Three minutes of one satellite's flight: one granule."""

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
        """Longitude and latitude of one spot in each pixel; (0.5, 0.5) is its centre."""
        scan, readout = np.divmod(np.arange(PIXELS), READOUTS_PER_SCAN)
        back = (readout - FORWARD_READOUTS + across) / (READOUTS_PER_SCAN - FORWARD_READOUTS)
        swath = np.where(
            readout < FORWARD_READOUTS, (readout + across) / FORWARD_READOUTS, 1 - back
        )
        seconds = scan * READOUTS_PER_SCAN * READOUT_SECONDS
        return self._locate(seconds, (0.5 - swath) * _SWATH_KM, (along - 0.5) * _PIXEL_LENGTH_KM)

    def reaches(self, west: float, south: float, east: float, north: float) -> bool:
        lon, lat = self.ground(0.5, 0.5)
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


def overpasses(grid: Grid, start: datetime, end: datetime) -> Iterator[Overpass]:
    """The daylight granules over the grid that overlap that time, oldest first."""
    middle = (grid.west + grid.east) / 2
    for number in range((start - _EPOCH) // GRANULE, -((_EPOCH - end) // GRANULE)):
        time = _EPOCH + number * GRANULE
        hours_from_node = (time.hour + time.minute / 60 + middle / 15 - _NODE_LOCAL_HOURS + 12) % 24
        if abs(hours_from_node - 12) < 2 + (grid.east - grid.west) / 30:
            for satellite in _ORBITS_AT_EPOCH:
                each = Overpass(satellite, time)
                if each.is_sunlit and each.reaches(grid.west, grid.south, grid.east, grid.north):
                    yield each
