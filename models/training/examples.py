"""Training examples: real days, with more of them hidden under other days' real gaps."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.errors import ModelError
from models.interface import PRIOR_ZOOM, TILE_CELLS, UNIT_MOLECULES_CM2, Floats
from models.training.footprints import enlarge, through_footprints
from models.windows import Box

# Wider than a tile, so that the middle of a crop is as free of edges as the middle of a map.
CROP_CELLS = 96
GOME2_CELL_DEGREES = 0.1

_LEAST_DAYS = 10
_LEAST_SHARE = 0.02
_TRIES = 1000


@dataclass(frozen=True)
class Series:
    """Days in time order, as (days, 1, rows, columns) in 1e15 molecules/cm2, and their picture."""

    no2: Tensor
    prior: Tensor | None
    cell_degrees: float

    @classmethod
    def of(cls, no2: Floats, prior: Floats | None, cell_degrees: float) -> Self:
        days = torch.from_numpy(no2[np.isfinite(no2).any(axis=(1, 2))])
        if len(days) < _LEAST_DAYS or min(days.shape[1:]) < TILE_CELLS:
            raise ModelError(
                f"training needs {_LEAST_DAYS} measured days of {TILE_CELLS} x {TILE_CELLS} cells "
                f"or more; this series has {len(days)} of {no2.shape[1]} x {no2.shape[2]}"
            )
        picture = None if prior is None else torch.from_numpy(prior)[None]
        return cls(days[:, None] / UNIT_MOLECULES_CM2, picture, cell_degrees)

    @property
    def zoom_to_gome2(self) -> float:
        return min(max(self.cell_degrees / GOME2_CELL_DEGREES, 1.0), 4.0)

    def picture(self, box: Box) -> Tensor | None:
        if self.prior is None:
            return None
        rows, columns = (slice(cells.start * PRIOR_ZOOM, cells.stop * PRIOR_ZOOM) for cells in box)
        return self.prior[..., rows, columns]


@dataclass(frozen=True)
class Examples:
    """Several days over the same ground, so that its prior is reduced once for all of them."""

    seen: Tensor
    hidden: Tensor
    prior: Tensor | None

    @classmethod
    def hide(cls, no2: Tensor, gaps: Tensor, prior: Tensor | None) -> Self:
        return cls(no2.masked_fill(gaps, torch.nan), no2.masked_fill(~gaps, torch.nan), prior)

    def as_gome2(self, shape: tuple[int, int], random: np.random.Generator) -> Self:
        seen = through_footprints(enlarge(self.seen, shape), random)
        truth = enlarge(torch.where(self.seen.isnan(), self.hidden, self.seen), shape)
        prior = self.prior
        if prior is not None:
            size = (shape[0] * PRIOR_ZOOM, shape[1] * PRIOR_ZOOM)
            prior = functional.interpolate(prior, size, mode="bilinear")
        return type(self)(seen, truth.masked_fill(seen.isfinite(), torch.nan), prior)


def draw(series: Series, days: int, as_gome2: bool, random: np.random.Generator) -> Examples:
    crop = min(CROP_CELLS, *(size - size % 4 for size in series.no2.shape[2:]))
    cells = round(crop / series.zoom_to_gome2) if as_gome2 else crop
    for _ in range(_TRIES):
        top, left = (random.integers(size - cells + 1) for size in series.no2.shape[2:])
        box = slice(top, top + cells), slice(left, left + cells)
        own, other = (
            series.no2[..., *box][random.integers(len(series.no2), size=4 * days).tolist()]
            for _ in range(2)
        )
        gaps = other.isnan()
        seen, hidden = ((own.isfinite() & part).float().mean((1, 2, 3)) for part in (~gaps, gaps))
        useful = (torch.minimum(seen, hidden) >= _LEAST_SHARE).nonzero()[:days, 0]
        if len(useful) == days:
            examples = _vary(Examples.hide(own[useful], gaps[useful], series.picture(box)), random)
            return examples.as_gome2((crop, crop), random) if as_gome2 else examples
    raise ModelError("the series has too few gaps, or too few measurements, to learn from")


def _vary(examples: Examples, random: np.random.Generator) -> Examples:
    """Turn, mirror and tint, so that the reducer cannot learn places by heart."""
    turns, mirror = int(random.integers(4)), bool(random.integers(2))

    def turn(maps: Tensor) -> Tensor:
        return (maps.flip(3) if mirror else maps).rot90(turns, (2, 3)).contiguous()

    tint = torch.from_numpy(random.lognormal(0, 0.15) * random.lognormal(0, 0.05, (3, 1, 1)))
    prior = None if examples.prior is None else (turn(examples.prior) * tint.float()).clamp(0, 1)
    return Examples(turn(examples.seen), turn(examples.hidden), prior)
