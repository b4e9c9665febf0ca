"""An invented atmosphere over Morocco: city plumes on a changing wind, and clouds."""

from datetime import date

import numpy as np
from scipy.special import expit

from pipeline.core.grid import Doubles

# Each has a longitude, a latitude, and a made-up peak column in 1e15 molecules/cm2.
_CITIES = {
    "Casablanca": (-7.6, 33.6, 7.0),
    "Jorf Lasfar": (-8.6, 33.1, 3.5),
    "Rabat": (-6.8, 34.0, 3.0),
    "Tangier": (-5.8, 35.8, 3.5),
    "Fez": (-5.0, 34.0, 2.2),
    "Marrakesh": (-8.0, 31.6, 2.5),
    "Agadir": (-9.6, 30.4, 1.8),
    "Oujda": (-1.9, 34.7, 1.4),
    "Oran": (-0.6, 35.7, 3.0),
    "Seville": (-6.0, 37.4, 3.5),
    "Malaga": (-4.4, 36.7, 2.5),
    "Las Palmas": (-15.4, 28.1, 2.0),
}
_CITY_RADIUS_DEGREES = 0.25
_WAVES = 24
_SATURDAY = 5


def no2_molecules_cm2(day: date, lon: Doubles, lat: Doubles) -> Doubles:
    random = np.random.default_rng([day.toordinal(), 0])
    heading, plume_degrees = random.normal(-1.8, 1.1), random.uniform(0.3, 1.3)
    activity = random.lognormal(0, 0.2) * (0.7 if day.weekday() >= _SATURDAY else 1)
    column = (0.35 + 0.5 * expit((lat - 32) / 2)) * np.exp(0.25 * _waves(random, lon, lat, 8))
    for city_lon, city_lat, peak in _CITIES.values():
        east, north = (lon - city_lon) * np.cos(np.radians(city_lat)), lat - city_lat
        downwind = east * np.cos(heading) + north * np.sin(heading)
        across = north * np.cos(heading) - east * np.sin(heading)
        travelled = np.maximum(downwind, 0)
        width = _CITY_RADIUS_DEGREES + 0.15 * travelled
        spread = ((downwind - travelled) ** 2 + across**2) / (2 * width**2)
        column += activity * peak * np.exp(-spread - travelled / plume_degrees)
    return np.asarray(1e15 * column)


def cloud_fraction(day: date, lon: Doubles, lat: Doubles) -> Doubles:
    """The north is cloudier than the Sahara."""
    random = np.random.default_rng([day.toordinal(), 1])
    cloudiness = random.normal(-0.45, 0.25) + (lat - 29) / 25 + _waves(random, lon, lat, 7)
    return np.asarray(expit(4 * cloudiness))


def _waves(random: np.random.Generator, lon: Doubles, lat: Doubles, size_degrees: float) -> Doubles:
    """Gives a smooth random field of unit variance that can be read at any point."""
    east, north = (
        random.normal(0, 1, (2, _WAVES)) * random.lognormal(1.2, 0.5, _WAVES) / size_degrees
    )
    phase = lon[..., None] * east + lat[..., None] * north + random.uniform(0, 2 * np.pi, _WAVES)
    return np.asarray(np.cos(phase).sum(-1) * np.sqrt(2 / _WAVES))
