"""Simulated pollution, far heavier than the training year's: random sources on a changing wind."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from models.interface import Floats

# Sources are drawn afresh this often, so that there is no map of them to remember.
ERA_DAYS = 120

_SOURCES_PER_CELL = 0.01
_WEEK_DAYS = 7


def simulate_plumes(
    day_numbers: NDArray[np.int64], shape: tuple[int, int], random: np.random.Generator
) -> Iterator[Floats]:
    """A map for each day in 1e15 molecules/cm2, to add to a measured one.

    Each is the steady state of emission, transport, diffusion and decay, blended between two winds
    and multiplied by a weather pattern that lasts a few days.
    """
    north, east = 2 * np.pi * fft.fftfreq(shape[0])[:, None], 2 * np.pi * fft.rfftfreq(shape[1])
    era, winds, weather = None, np.zeros((2, 2)), np.zeros(shape)
    for day in day_numbers:
        if era != day // ERA_DAYS:
            era, sources = day // ERA_DAYS, fft.rfft2(_sources(shape, random))
            prevailing, reach_cells = random.normal(0, 0.6, 2), random.uniform(0.8, 3)
            weekend = random.uniform(0.7, 1)
        winds = 0.5 * winds + 0.87 * (random.normal(0, 0.9, 2) + random.normal(0, 0.45, (2, 2)))
        pattern = 0.8 * _pattern(shape, 14, random) + 0.6 * _pattern(shape, 4, random)
        weather = 0.5 * weather + 0.87 * pattern
        spreading = (0.3 + 0.15 * reach_cells**2) * (north**2 + east**2)
        one, other = (
            fft.irfft2(sources / (1 + 1j * (down * north + across * east) + spreading), shape)
            for down, across in reach_cells * (prevailing + winds)
        )
        blend = (1 + np.tanh(_pattern(shape, 16, random))) / 2
        column = (blend * one + (1 - blend) * other).clip(0)
        column *= np.exp(0.35 * weather + random.normal(0, 0.12, shape))
        yield np.asarray(column * (weekend if day % _WEEK_DAYS == 0 else 1), np.float32)


def _sources(shape: tuple[int, int], random: np.random.Generator) -> NDArray[np.float64]:
    regions = np.exp(1.1 * _pattern(shape, 12, random))
    towns = (random.random(shape) < _SOURCES_PER_CELL * regions) * random.lognormal(3, 1, shape)
    countryside = regions * np.exp(0.6 * _pattern(shape, 2, random))
    return np.asarray(ndimage.gaussian_filter(towns, 0.7) + countryside)


def _pattern(
    shape: tuple[int, int], cells: float, random: np.random.Generator
) -> NDArray[np.float64]:
    spectrum = ndimage.fourier_gaussian(fft.rfft2(random.normal(size=shape)), cells, shape[1])
    pattern = fft.irfft2(spectrum, shape)
    return np.asarray(pattern / pattern.std())
