"""Draws masks, discards the poor ones, and repeats until the kinds are equal in number."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from models.errors import ModelError
from models.masks.kinds import Kind, Masks, are_damaged, kinds_of
from models.masks.networks import MaskGenerator

_BATCH = 256
_MOST_DRAWN_PER_KIND = 60_000
_LEAST_KEPT_PER_KIND = 20


def generate(
    generator: MaskGenerator, real: Mapping[Kind, Masks], count: int, seed: int
) -> tuple[dict[Kind, Masks], dict[Kind, float]]:
    """`count` masks of each kind, and the share that passed the filter.

    If one kind passes too rarely to reach `count`, all are cut to its number.
    """
    kept, passed_shares = {}, {}
    for kind, like in real.items():
        kept[kind], drawn = _keep_drawing(generator, kind, like, count, seed)
        if len(kept[kind]) < min(count, _LEAST_KEPT_PER_KIND):
            raise ModelError(
                f"only {len(kept[kind])} of {drawn} generated {kind.label} masks pass the quality "
                "filter; raise --mask-steps, or train with --masks real"
            )
        passed_shares[kind], count = round(len(kept[kind]) / drawn, 3), min(count, len(kept[kind]))
    return {kind: np.stack(masks[:count]) for kind, masks in kept.items()}, passed_shares


def passes_filter(masks: Masks, kind: Kind, like: Masks) -> NDArray[np.bool_]:
    """Damaged, of the kind that was asked for, and as ragged as the real ones are."""
    least, most = np.quantile(_raggedness(like), (0.01, 0.99))
    raggedness = _raggedness(masks)
    plausible = are_damaged(masks) & (raggedness >= least) & (raggedness <= most)
    plausible[plausible] = kinds_of(masks[plausible]) == kind
    return np.asarray(plausible)


def _keep_drawing(
    generator: MaskGenerator, kind: Kind, like: Masks, count: int, seed: int
) -> tuple[list[Masks], int]:
    random = np.random.default_rng([seed, kind])
    different: dict[bytes, Masks] = {}
    drawn = 0
    while len(different) < count and drawn < _MOST_DRAWN_PER_KIND:
        with torch.inference_mode():
            masks = generator(torch.full((_BATCH,), kind), random)[:, 0].round().bool().numpy()
        good = masks[passes_filter(masks, kind, like[:_BATCH])]
        different |= {np.packbits(mask).tobytes(): mask for mask in good}
        drawn += _BATCH
    return list(different.values()), drawn


def _raggedness(masks: Masks) -> NDArray[np.float64]:
    """The share of neighbouring cells of which one alone is missing."""
    return np.asarray(sum(np.diff(masks, axis=axis).mean((1, 2)) for axis in (1, 2)) / 2)
