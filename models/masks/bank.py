"""The masks that a training run draws from."""

from dataclasses import dataclass

import numpy as np

from models.errors import ModelError
from models.interface import TILE_CELLS
from models.masks.gan import train_generator
from models.masks.generation import generate
from models.masks.kinds import Kind, Masks, are_damaged, describe, kinds_of
from models.paper.recipe import MaskSource, Recipe
from models.training.checkpoint import Checkpoint
from models.training.series import Series

_TILES_LOOKED_AT = 8000
_GENERATED_PER_KIND = 1000
# A kind with fewer real masks than this cannot be learnt, and is left out.
_LEAST_OF_KIND = 20


@dataclass(frozen=True)
class Bank:
    real: dict[Kind, Masks]
    generated: dict[Kind, Masks]
    passed_shares: dict[Kind, float]

    @property
    def masks(self) -> Masks:
        return np.concatenate([*(self.generated or self.real).values()])

    def describe(self) -> dict[str, object]:
        return {
            kind.label: {"real": describe(real)}
            | (
                {"generated": describe(self.generated[kind]), "passed": self.passed_shares[kind]}
                if self.generated
                else {}
            )
            for kind, real in self.real.items()
        }


def make_bank(series: Series, recipe: Recipe, checkpoint: Checkpoint) -> Bank:
    real = _real_masks(series, recipe.seed)
    if recipe.masks is MaskSource.REAL:
        return Bank(real, {}, {})
    generator = train_generator(real, recipe.mask_steps, recipe.seed, checkpoint)
    return Bank(real, *generate(generator, real, _GENERATED_PER_KIND, recipe.seed))


def _real_masks(series: Series, seed: int) -> dict[Kind, Masks]:
    """The gaps of damaged tiles, at random days and places."""
    limits = (len(series.no2), *(size - TILE_CELLS + 1 for size in series.shape))
    corners = np.random.default_rng(seed).integers(limits, size=(_TILES_LOOKED_AT, 3))
    masks = np.stack(
        [np.isnan(series.no2[day, y : y + TILE_CELLS, x : x + TILE_CELLS]) for day, y, x in corners]
    )
    masks = masks[are_damaged(masks)]
    kinds = kinds_of(masks)
    by_kind = {kind: masks[kinds == kind] for kind in Kind if sum(kinds == kind) >= _LEAST_OF_KIND}
    if not by_kind:
        raise ModelError("the series has too few gaps, or too few measurements, to learn from")
    return by_kind
