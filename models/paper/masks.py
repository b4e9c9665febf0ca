"""The masks that hide cells in training: real gaps, or those that a GAN has learnt to draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from models import TILE_CELLS
from models.errors import ModelError
from models.interface import Floats
from models.paper.amplifier import Generator, draw_until, train_gan
from models.paper.examples import PaperRecipe
from models.paper.mask_kinds import MaskKind, Masks, are_damaged, describe, kinds_of
from models.training.checkpoint import Checkpoint
from models.training.series import Series

_COMPARED_PER_KIND = 256
_LEAST_KEPT_PER_KIND = 20

_TILES_LOOKED_AT = 8000
_GENERATED_PER_KIND = 1000
# A kind with fewer real masks than this cannot be learnt, and is left out.
_LEAST_OF_KIND = 20


def train_generator(
    real: Mapping[MaskKind, Masks], steps: int, seed: int, checkpoint: Checkpoint
) -> Generator:
    """The generator's classes are the kinds of `real`, in their order."""
    pictures = [masks[:, None] for masks in real.values()]
    return train_gan(pictures, steps, seed, checkpoint, "Mask GAN")[0]


def generate(
    generator: Generator, real: Mapping[MaskKind, Masks], count: int, seed: int
) -> tuple[dict[MaskKind, Masks], dict[MaskKind, float]]:
    """Returns `count` masks of each kind, and the share that passed the filter.

    If one kind passes too rarely to reach `count`, all are cut to its number.
    """
    kept, passed_shares = {}, {}
    for label, (kind, like) in enumerate(real.items()):
        keep = partial(_plausible, kind, like[:_COMPARED_PER_KIND])
        kept[kind], drawn = draw_until(count, generator, label, keep, seed)
        if len(kept[kind]) < min(count, _LEAST_KEPT_PER_KIND):
            raise ModelError(
                f"only {len(kept[kind])} of {drawn} generated {kind.label} masks pass the quality "
                "filter; raise --mask-steps, or train with --masks real"
            )
        passed_shares[kind], count = round(len(kept[kind]) / drawn, 3), min(count, len(kept[kind]))
    return {kind: np.stack(masks[:count]) for kind, masks in kept.items()}, passed_shares


def passes_filter(masks: Masks, kind: MaskKind, like: Masks) -> NDArray[np.bool_]:
    """A mask passes if it is damaged, of the wanted kind, and as ragged as the real ones."""
    least, most = np.quantile(_raggedness(like), (0.01, 0.99))
    raggedness = _raggedness(masks)
    plausible = are_damaged(masks) & (raggedness >= least) & (raggedness <= most)
    plausible[plausible] = kinds_of(masks[plausible]) == kind
    return np.asarray(plausible)


def _plausible(kind: MaskKind, like: Masks, chances: Floats) -> Masks:
    masks = chances[:, 0].round().astype(bool)
    return masks[passes_filter(masks, kind, like)]


def _raggedness(masks: Masks) -> NDArray[np.float64]:
    """Gives the share of pairs of neighbouring cells in which exactly one is missing."""
    return np.asarray(sum(np.diff(masks, axis=axis).mean((1, 2)) for axis in (1, 2)) / 2)


@dataclass(frozen=True)
class Bank:
    real: dict[MaskKind, Masks]
    generated: dict[MaskKind, Masks]
    passed_shares: dict[MaskKind, float]

    @property
    def masks(self) -> Masks:
        return np.concatenate([*(self.generated or self.real).values()])

    def sheets(self) -> list[dict[str, NDArray[np.float64]]]:
        """Lays out a dozen real masks of each kind, beside a dozen generated ones."""
        sources = {"Real": self.real} | ({"Generated": self.generated} if self.generated else {})
        return [
            {
                f"{source}: {kind.label} (white is missing)": _sheet(masks[kind])
                for source, masks in sources.items()
            }
            for kind in self.real
        ]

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


def make_bank(series: Sequence[Series], recipe: PaperRecipe, checkpoint: Checkpoint) -> Bank:
    real = _real_masks(series, recipe.seed)
    if recipe.masks == "real":
        return Bank(real, {}, {})
    generator = train_generator(real, recipe.mask_steps, recipe.seed, checkpoint)
    return Bank(real, *generate(generator, real, _GENERATED_PER_KIND, recipe.seed))


def _real_masks(series: Sequence[Series], seed: int) -> dict[MaskKind, Masks]:
    random = np.random.default_rng(seed)
    masks = np.concatenate([_gaps(x, _TILES_LOOKED_AT // len(series), random) for x in series])
    masks = masks[are_damaged(masks)]
    kinds = kinds_of(masks)
    by_kind = {
        kind: masks[kinds == kind] for kind in MaskKind if sum(kinds == kind) >= _LEAST_OF_KIND
    }
    if not by_kind:
        raise ModelError("the series has too few gaps, or too few measurements, to learn from")
    return by_kind


def _gaps(series: Series, count: int, random: np.random.Generator) -> Masks:
    """Collects the gaps of tiles at random days and places."""
    limits = (len(series.no2), *(size - TILE_CELLS + 1 for size in series.shape))
    real, corners = series.no2[:, *series.real], random.integers(limits, size=(count, 3))
    masks = np.stack(
        [np.isnan(real[day, y:, x:][:TILE_CELLS, :TILE_CELLS]) for day, y, x in corners]
    )
    # A narrow grid's gaps are mirrored to fill a tile, since its padding is no cloud.
    return np.pad(masks, [(0, 0), *((0, TILE_CELLS - x) for x in masks.shape[1:])], "symmetric")


def _sheet(masks: Masks) -> NDArray[np.float64]:
    framed = [np.pad(mask.astype(float), 2, constant_values=0.5) for mask in masks[:12]]
    return np.block([framed[::2], framed[1::2]])
