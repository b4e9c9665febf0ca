"""The recipe of a training run, and its examples: tiles of real days, partly hidden by masks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from models import PRIOR_ZOOM, TILE_CELLS
from models.errors import ModelError
from models.interface import Floats
from models.paper.mask_kinds import Masks
from models.scoring import hide
from models.training.series import Series, moments
from models.training.simulation import (
    enlarge,
    imitate_natural_colour,
    through_footprints,
    zoom_to_gome2,
)
from models.windows import Box

_LEAST_SHARE = 0.02
_TRIES = 1000
# Most of the error is where NO2 varies most, so a place's odds go with this power of its variance.
_VARIANCE_POWER = 0.4
_NATURAL_COLOUR_SHARE = 0.3
_FALSE_PRIOR_SHARE = 0.2


@dataclass(frozen=True)
class PaperRecipe:
    """`steps` counts the completor's updates. With no adversarial weight, all are of phase 1."""

    steps: int = 4000
    seed: int = 0
    gome2_share: float = 0.33
    adversarial_weight: float = 0.02
    masks: Literal["generated", "real"] = "generated"
    mask_steps: int = 1500
    hold_out: bool = True
    pretraining_steps: int = 100
    places_per_step: int = 3
    days_per_place: int = 8
    judged_per_step: int = 6
    no_prior_share: float = 0.3
    # This keeps the model from learning places by heart, which does harm on other ground.
    disguise: bool = True


@dataclass(frozen=True)
class Examples:
    """All the days cover the same ground, so that its prior is reduced only once."""

    seen: Tensor
    hidden: Tensor
    prior: Tensor | None

    def disguised(self, random: np.random.Generator) -> Self:
        """Mirrors the tile at random, and sometimes turns its prior alone upside down."""
        axes = [axis for axis in (-2, -1) if random.integers(2)]
        prior = None if self.prior is None else self.prior.flip(axes)
        if prior is not None and random.random() < _FALSE_PRIOR_SHARE:
            prior = prior.flip(-2, -1)
        return type(self)(self.seen.flip(axes), self.hidden.flip(axes), prior)

    def as_gome2(self, shape: tuple[int, int], random: np.random.Generator) -> Self:
        """The truth stays the fine field, so no footprint's noise can give it away."""
        seen = through_footprints(enlarge(self.seen, shape), random)
        truth = enlarge(torch.where(self.seen.isnan(), self.hidden, self.seen), shape)
        prior = self.prior
        if prior is not None:
            size = (shape[0] * PRIOR_ZOOM, shape[1] * PRIOR_ZOOM)
            prior = functional.interpolate(prior, size, mode="bilinear")
        return type(self)(seen, truth.masked_fill(seen.isfinite(), torch.nan), prior)


@dataclass(frozen=True)
class Sampler:
    series: Series
    masks: Masks

    def draw(self, days: int, as_gome2: bool, random: np.random.Generator) -> Examples:
        """Draws one tile of ground on `days` different days."""
        cells = self._gome2_cells if as_gome2 else TILE_CELLS
        for _ in range(_TRIES):
            box = self._place(cells, random)
            top, left = random.integers(TILE_CELLS - cells + 1, size=2)
            chosen, masks = random.integers(
                [[len(self.series.no2)], [len(self.masks)]], size=(2, 4 * days)
            )
            down, across = random.choice([-1, 1], 2)
            covers = self.masks[masks, top : top + cells, left : left + cells][:, ::down, ::across]
            if useful := self._first_useful(days, chosen, box, covers):
                picture = self.series.picture(box)
                prior = None if picture is None else _recoloured(picture, random)
                examples = Examples(*useful, prior)
                return examples.as_gome2((TILE_CELLS,) * 2, random) if as_gome2 else examples
        raise ModelError(
            "the series has too few large gaps, or too few measurements, to learn from"
        )

    def _first_useful(
        self, count: int, days: NDArray[np.int64], box: Box, covers: Masks
    ) -> tuple[Tensor, Tensor] | None:
        """Returns the seen and hidden parts of the first `count` days that have enough of both."""
        useful: list[tuple[Floats, Floats]] = []
        for tile, cover in zip(self.series.tiles(days, box).numpy(), covers, strict=True):
            parts = hide(tile, cover, self.series.footprint_cells)
            if min(np.count_nonzero(np.isfinite(x)) for x in parts) >= _LEAST_SHARE * tile.size:
                useful.append(parts)
            if len(useful) == count:
                seen, hidden = torch.from_numpy(np.stack(useful, 1))
                return seen, hidden
        return None

    @property
    def _gome2_cells(self) -> int:
        return round(TILE_CELLS / zoom_to_gome2(self.series.cell_degrees))

    def _place(self, cells: int, random: np.random.Generator) -> Box:
        chances = self._cumulative_chances[cells]
        corner = np.searchsorted(chances, random.random() * chances[-1])
        top, left = divmod(int(corner), self.series.shape[1] - cells + 1)
        return slice(top, top + cells), slice(left, left + cells)

    @cached_property
    def _cumulative_chances(self) -> dict[int, NDArray[np.float64]]:
        """Gives the cumulative odds of each possible corner, for each size of box."""
        series, (rows, columns) = self.series, self.series.shape
        _, variance = moments(
            series.tiles([x], np.s_[:, :])[0, 0].numpy() for x in range(len(series.no2))
        )
        chances = {}
        for cells in {TILE_CELLS, self._gome2_cells}:
            means = ndimage.uniform_filter(variance, cells, origin=-(cells // 2)).clip(1e-6)
            chances[cells] = (
                means[: rows - cells + 1, : columns - cells + 1] ** _VARIANCE_POWER
            ).cumsum()
        return chances


def _recoloured(prior: Tensor, random: np.random.Generator) -> Tensor:
    """The prior that a model is later given may be in other colours than the one it learnt on."""
    rgb = prior.numpy()
    if random.random() < _NATURAL_COLOUR_SHARE:
        rgb = imitate_natural_colour(rgb)
    tint = random.lognormal(0, 0.1) * random.lognormal(0, 0.03, (3, 1, 1))
    return torch.from_numpy(rgb * tint.astype(np.float32)).clamp(0, 1)
