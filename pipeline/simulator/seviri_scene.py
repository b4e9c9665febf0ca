"""What SEVIRI would see of Morocco: real ground under the invented atmosphere's clouds."""

from datetime import datetime
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from pyorbital.astronomy import cos_zen, sun_earth_distance_correction
from pyproj import Proj

from models.interface import Floats
from pipeline.grid import Doubles
from pipeline.seviri.cloud_mask import CLEAR_LAND, CLEAR_WATER, CLOUD, DISC_PIXELS, NO_DATA
from pipeline.seviri.reading import CHANNELS
from pipeline.simulator import atmosphere, ground
from pipeline.simulator.seviri_native import (
    FULL_DISC,
    PIXEL_KM,
    RADIANCE_PER_COUNT,
    SPACE_COUNT,
    Rectangle,
)

AROUND_MOROCCO = Rectangle(range(2521, 3121), range(1801, 2501))

_VIEW = Proj(proj="geos", h=35_785_831, a=6_378_169, b=6_356_583.8)
# Meteosat-10's, in mW / (m2 cm-1).
_SOLAR_IRRADIANCE = np.array([62.0208, 73.1807, 65.5148])[:, None, None]
_CLOUD_REFLECTANCE = np.array([0.5, 0.8, 0.8])[:, None, None]
_CLOUD_PIXELS = 2


def counts(slot: datetime, rectangle: Rectangle = AROUND_MOROCCO) -> dict[str, NDArray[np.uint16]]:
    """Each channel over `rectangle`, which holds AROUND_MOROCCO and is empty beyond it."""
    time = slot.replace(tzinfo=None)
    sun = cos_zen(time, *_lon_lat()).clip(0) / sun_earth_distance_correction(time) ** 2
    reflectance = np.where(_cloudy(slot), _CLOUD_REFLECTANCE, _ground())
    radiance = reflectance * sun * _SOLAR_IRRADIANCE / np.pi
    seen = np.zeros((len(CHANNELS), len(rectangle.lines), len(rectangle.columns)), np.uint16)
    seen[:, *_place_in(rectangle)] = (
        (radiance / RADIANCE_PER_COUNT + SPACE_COUNT).round().clip(1, 1023)
    )
    return dict(zip(CHANNELS, seen, strict=True))


def cloud_classes(slot: datetime) -> NDArray[np.uint8]:
    classes = np.full((DISC_PIXELS, DISC_PIXELS), NO_DATA, np.uint8)
    clear = np.where(ground.is_land(*_lon_lat()), CLEAR_LAND, CLEAR_WATER)
    classes[_place_in(FULL_DISC)] = np.where(_cloudy(slot), CLOUD, clear)
    return classes


def _place_in(rectangle: Rectangle) -> tuple[slice, slice]:
    lines, columns = (
        slice(inner.start - outer.start, inner.stop - outer.start)
        for inner, outer in (
            (AROUND_MOROCCO.lines, rectangle.lines),
            (AROUND_MOROCCO.columns, rectangle.columns),
        )
    )
    return lines, columns


@lru_cache(maxsize=2)
def _cloudy(slot: datetime) -> NDArray[np.bool_]:
    lon, lat = (each[::_CLOUD_PIXELS, ::_CLOUD_PIXELS] for each in _lon_lat())
    cloudy = 2 * atmosphere.cloud_fraction(slot.date(), lon, lat) > 1
    return cloudy.repeat(_CLOUD_PIXELS, 0).repeat(_CLOUD_PIXELS, 1)


@cache
def _ground() -> Floats:
    return ground.reflectance(*_lon_lat())


@cache
def _lon_lat() -> tuple[Doubles, Doubles]:
    columns, lines = np.meshgrid(AROUND_MOROCCO.columns, AROUND_MOROCCO.lines)
    x, y = 1000 * PIXEL_KM * np.array([DISC_PIXELS / 2 - columns, lines - DISC_PIXELS / 2])
    lon, lat = _VIEW(x, y, inverse=True)
    return lon, lat
