"""The training series as it was measured, and as other instruments and regions would show it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from models import TILE_CELLS
from models.history.memory import WEEK_DAYS
from models.history.recipe import HistoryRecipe
from models.interface import Floats, OnStep
from models.training.series import Series, spool
from models.training.simulation import (
    GOME2,
    SimulatedInstrument,
    View,
    enlarge,
    through_footprints,
    zoom_to_gome2,
)

# Emission sources are drawn afresh this often, so that the network cannot memorise their map.
ERA_DAYS = 120

_SOURCES_PER_CELL = 0.01

# This is roughly OMI on a grid of 0.25 degrees. Its views are scored against their own noisy
# values, in which neighbours share part of their noise, as in any gridded product.
_NOISY = SimulatedInstrument(footprint_cells=(2.0, 0.9), noise_floor=0.7, noise_share=0.15)
# This is roughly TROPOMI on a grid of 0.05 degrees.
_SHARP = SimulatedInstrument(footprint_cells=(1.2, 1.0), noise_floor=0.35, noise_share=0.1)
# A finer series is averaged down by up to this factor, to the grid that GOME-2 is used on.
_LEAST_ZOOM = 0.5


def simulate_plumes(
    day_numbers: NDArray[np.int64], shape: tuple[int, int], random: np.random.Generator
) -> Iterator[Floats]:
    """Yields a map for each day in 1e15 molecules/cm2, to add to a measured one.

    Each is the steady state of emission, transport, diffusion and decay, blended between two winds
    and multiplied by a weather pattern that lasts a few days.
    """
    north, east = (
        2 * np.pi * scipy.fft.fftfreq(shape[0])[:, None],
        2 * np.pi * scipy.fft.rfftfreq(shape[1]),
    )
    era, winds, weather = None, np.zeros((2, 2)), np.zeros(shape)
    for day in day_numbers:
        if era != day // ERA_DAYS:
            era, sources = day // ERA_DAYS, scipy.fft.rfft2(_sources(shape, random))
            prevailing, reach_cells = random.normal(0, 0.6, 2), random.uniform(0.8, 3)
            weekend = random.uniform(0.7, 1)
        winds = 0.5 * winds + 0.87 * (random.normal(0, 0.9, 2) + random.normal(0, 0.45, (2, 2)))
        pattern = 0.8 * _pattern(shape, 14, random) + 0.6 * _pattern(shape, 4, random)
        weather = 0.5 * weather + 0.87 * pattern
        spreading = (0.3 + 0.15 * reach_cells**2) * (north**2 + east**2)
        one, other = (
            scipy.fft.irfft2(sources / (1 + 1j * (down * north + across * east) + spreading), shape)
            for down, across in reach_cells * (prevailing + winds)
        )
        blend = (1 + np.tanh(_pattern(shape, 16, random))) / 2
        column = (blend * one + (1 - blend) * other).clip(0)
        column *= np.exp(0.35 * weather + random.normal(0, 0.12, shape))
        yield np.asarray(column * (weekend if day % WEEK_DAYS == 0 else 1), np.float32)


def _sources(shape: tuple[int, int], random: np.random.Generator) -> NDArray[np.float64]:
    regions = np.exp(1.1 * _pattern(shape, 12, random))
    towns = (random.random(shape) < _SOURCES_PER_CELL * regions) * random.lognormal(3, 1, shape)
    countryside = regions * np.exp(0.6 * _pattern(shape, 2, random))
    return np.asarray(scipy.ndimage.gaussian_filter(towns, 0.7) + countryside)


def _pattern(
    shape: tuple[int, int], cells: float, random: np.random.Generator
) -> NDArray[np.float64]:
    spectrum = scipy.ndimage.fourier_gaussian(
        scipy.fft.rfft2(random.normal(size=shape)), cells, shape[1]
    )
    pattern = scipy.fft.irfft2(spectrum, shape)
    return np.asarray(pattern / pattern.std())


Views = dict[str, View]


def shares(recipe: HistoryRecipe) -> dict[str, float]:
    """Gives the share of the training tiles that each view supplies."""
    other, plumes = recipe.other_instrument_share, recipe.plume_share / 3
    simulated = {
        "GOME-2": recipe.gome2_share,
        "noisier": other * 0.3,
        "noisier, sharp": other * 0.4,
        "finer": other * 0.15,
        "coarser": other * 0.15,
        "plumes": plumes,
        "plumes, noisier": plumes,
        "plumes, GOME-2": plumes,
    }
    return {"measured": max(1 - sum(simulated.values()), 0), **simulated}


def make_views(series: Series, recipe: HistoryRecipe, folder: Path, on_step: OnStep) -> Views:
    """Makes the views that the recipe needs, with their maps in temporary files in `folder`."""
    random, numbers = np.random.default_rng([recipe.seed, 1]), count(1)
    zoom = max(zoom_to_gome2(series.cell_degrees, _LEAST_ZOOM), TILE_CELLS / min(series.shape))
    rows, columns = (round(zoom * x) for x in series.shape)

    def kept(maps: Iterable[Tensor]) -> Floats:
        stage = f"Simulation {next(numbers)}"
        return spool(_counted(maps, lambda done: on_step(stage, done, len(series.no2))), folder)

    def finer(maps: Floats) -> Floats:
        return kept(enlarge(day, (rows, columns)) for day in _days(maps))

    def seen_by(instrument: SimulatedInstrument, maps: Floats) -> Floats:
        return kept(through_footprints(day, random, instrument) for day in _days(maps))

    def as_gome2(maps: Floats) -> View:
        if recipe.smooth or zoom < 1:
            fine = finer(maps)
            return View(seen_by(GOME2, fine), fine, instrument=None if recipe.smooth else GOME2)
        # Interpolation would flatten the peaks that a footprint misses, and sigma with them.
        fine = kept(
            functional.interpolate(x, (rows, columns), mode="nearest-exact") for x in _days(maps)
        )
        return View(seen_by(GOME2, fine), fine, instrument=GOME2)

    def noisier(instrument: SimulatedInstrument, maps: Floats) -> View:
        noisy = seen_by(instrument, maps)
        return View(noisy, noisy, instrument=instrument, source=maps)

    own = series.no2
    if own[0][series.withheld].size:
        own = kept(series.tiles([x], np.s_[:, :]) for x in range(len(own)))
    views = {"measured": View(own, own, series.footprint_cells, quality=series.quality)}
    if recipe.gome2_share or recipe.other_instrument_share:
        views["GOME-2"] = as_gome2(own)
        fine, coarse = finer(own), own[:, ::2, ::2]
        views |= {"noisier": noisier(_NOISY, own), "noisier, sharp": noisier(_SHARP, own)}
        views |= {"finer": View(fine, fine), "coarser": View(coarse, coarse)}
    if recipe.plume_share:
        plumes = simulate_plumes(series.day_numbers, series.shape, random)
        heavy = kept(day + torch.from_numpy(x) for day, x in zip(_days(own), plumes, strict=True))
        views["plumes"] = View(heavy, heavy, era_days=ERA_DAYS)
        views["plumes, noisier"] = replace(noisier(_NOISY, heavy), era_days=ERA_DAYS)
        views["plumes, GOME-2"] = replace(as_gome2(heavy), era_days=ERA_DAYS)
    return views


def _days(maps: Floats) -> Iterator[Tensor]:
    return (torch.from_numpy(np.array(day, np.float32))[None, None] for day in maps)


def _counted(maps: Iterable[Tensor], on_day: Callable[[int], None]) -> Iterator[Floats]:
    for done, day in enumerate(maps, 1):
        yield day.numpy()
        on_day(done)
