"""Averages the clear pixels of cropped scenes, and installs the result as the prior."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from models.interface import Floats
from pipeline.core.errors import HomeError, No2fillError
from pipeline.core.files import ZIP_FAILURES
from pipeline.home import priors
from pipeline.home.folder import Home
from pipeline.home.priors import Picture, as_picture
from pipeline.prior.picture import install_prior

# These are satpy's standard enhancement of natural colour.
WHITE_REFLECTANCE = 1.2
GAMMA = 1.8

_LEAST_CLEAR_SHARE = 0.5


@dataclass(frozen=True)
class Mosaic:
    reflectance: Floats
    clear_scenes: NDArray[np.uint16]
    slots: list[datetime]
    simulated: bool

    @property
    def picture(self) -> Picture:
        shown = (self.reflectance / WHITE_REFLECTANCE).clip(0, 1) ** (1 / GAMMA)
        return as_picture(shown)

    @property
    def never_clear(self) -> str:
        never = self.clear_scenes == 0
        return f"{never.sum():,} of {never.size:,} cells ({never.mean():.1%}) were never clear"


def average(crops: Mapping[datetime, Path]) -> Mosaic:
    total, clear_scenes, simulated = np.zeros((), np.float32), np.zeros((), np.uint16), False
    for slot in sorted(crops):
        reflectance, is_simulated = _read(crops[slot])
        total = total + np.nan_to_num(reflectance)
        clear_scenes = clear_scenes + np.isfinite(reflectance[0])
        simulated |= is_simulated
    mean = total / np.where(clear_scenes, clear_scenes, np.float32("nan"))
    return Mosaic(mean.astype(np.float32), clear_scenes, sorted(crops), simulated)


def install(home: Home, mosaic: Mosaic, in_place_of: str | None) -> str:
    """`in_place_of` is the prior that the home had when the build began."""
    if (mosaic.clear_scenes > 0).mean() < _LEAST_CLEAR_SHARE:
        raise No2fillError(
            f"{mosaic.never_clear}, too many for a prior; raise --scenes, or try another period"
        )
    origin = priors.Origin(
        source=f"{'simulated ' * mosaic.simulated}SEVIRI natural colour", scenes=mosaic.slots
    )
    with home.writer_lock():
        if home.record.prior != in_place_of:
            raise HomeError("a prior was imported during this build, and it stays")
        return install_prior(home, mosaic.picture, origin)


def _read(path: Path) -> tuple[Floats, bool]:
    try:
        with np.load(path) as crop:
            return crop["reflectance"].astype(np.float32), bool(crop["simulated"])
    except (KeyError, *ZIP_FAILURES) as error:
        raise HomeError(f"{path} is damaged; delete it and build again") from error
