"""The masks that hide cells in training: real gaps, or those that a GAN has learnt to draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import avg_pool2d, normalize, softplus

from models import TILE_CELLS
from models.device import best_device, mixed_precision
from models.errors import ModelError
from models.paper.examples import PaperRecipe
from models.paper.mask_kinds import MaskKind, Masks, are_damaged, describe, kinds_of
from models.training.checkpoint import Checkpoint
from models.training.series import Series

_NOISE_SIZE = 64
_WIDTHS = (128, 64, 32, 16)
_FRAYING = 0.5
_SHARPNESS = 4

_STAGE = "Mask generator"

_MASKS_PER_KIND = 16
_LEARNING_RATE = 2e-3
_VARIETY_WEIGHT = 3
_DIRECTIONS = 64
_STRIDE_CELLS = 8

_BATCH = 256
_MOST_DRAWN_PER_KIND = 60_000
_LEAST_KEPT_PER_KIND = 20

_TILES_LOOKED_AT = 8000
_GENERATED_PER_KIND = 1000
# A kind with fewer real masks than this cannot be learnt, and is left out.
_LEAST_OF_KIND = 20


def normal(random: np.random.Generator, shape: tuple[int, ...], beside: Tensor) -> Tensor:
    return torch.from_numpy(random.standard_normal(shape, np.float32)).to(beside.device)


def _enlarging(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def _shrinking(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.LeakyReLU(0.2, inplace=True)]


class MaskGenerator(nn.Module):
    """Each kind has its own dense layer. Fresh noise after each convolution frays the edges."""

    def __init__(self) -> None:
        super().__init__()
        self.dense = nn.Linear((1 + _NOISE_SIZE) * len(MaskKind), 4 * 4 * _WIDTHS[0], bias=False)
        self.hidden = nn.ModuleList(starmap(_enlarging, pairwise(_WIDTHS)))
        self.last = nn.ConvTranspose2d(_WIDTHS[-1], 1, 4, 2, 1)

    def forward(self, kinds: Tensor, random: np.random.Generator) -> Tensor:
        """Gives each cell's probability of being missing."""
        noise = functional.pad(normal(random, (len(kinds), _NOISE_SIZE), kinds), (1, 0), value=3)
        told = functional.one_hot(kinds, len(MaskKind))[:, :, None] * noise[:, None]
        features = self.dense(told.flatten(1)).view(len(kinds), 4, 4, -1).permute(0, 3, 1, 2)
        for layer in self.hidden:
            features = layer(features.relu())
            noise = normal(random, features.permute(0, 2, 3, 1).shape, kinds).permute(0, 3, 1, 2)
            features = features + _FRAYING * noise.to(features.dtype)
        chance: Tensor = (_SHARPNESS * self.last(features.relu()).float()).sigmoid()
        return chance


class MaskDiscriminator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            *_shrinking(1, 32), *_shrinking(32, 64), *_shrinking(64, 64)
        )
        self.dense = nn.Linear(2 * 64, len(MaskKind))

    def forward(self, masks: Tensor, kinds: Tensor) -> Tensor:
        """Gives the logit that each mask is a real one of its kind, wherever its gaps lie."""
        features = self.convolutions(2 * masks - 1)
        pooled = torch.cat([features.mean((2, 3)), features.amax((2, 3))], 1)
        logits: Tensor = self.dense(pooled).float()
        return logits.gather(1, kinds[:, None])[:, 0]


def train_generator(
    real: Mapping[MaskKind, Masks], steps: int, seed: int, checkpoint: Checkpoint
) -> MaskGenerator:
    """Each kind is shown equally often, however rare it is."""
    device = best_device()
    asked = torch.tensor(list(real), device=device).repeat_interleave(_MASKS_PER_KIND)
    torch.manual_seed(seed)
    generator, discriminator = MaskGenerator().to(device), MaskDiscriminator().to(device)
    drawing, judging = (
        torch.optim.Adam(each.parameters(), betas=(0.5, 0.99), fused=True)
        for each in (generator, discriminator)
    )
    for step in checkpoint.steps(_STAGE, steps, (generator, discriminator, drawing, judging)):
        for optimiser in (drawing, judging):
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
        random = np.random.default_rng([seed, step])
        chosen = np.concatenate([random.choice(each, _MASKS_PER_KIND) for each in real.values()])
        shown = torch.from_numpy(chosen[:, None]).float().to(device)
        with mixed_precision(device):
            drawn = generator(asked, random)
            # From a fixed corner, the discriminator's strides would print a lattice on the masks.
            top, left = random.integers(_STRIDE_CELLS, size=2)
            window = np.s_[..., top : top - _STRIDE_CELLS, left : left - _STRIDE_CELLS]
            of_real, of_drawn = (discriminator(x[window], asked) for x in (shown, drawn.detach()))
        judging.zero_grad()
        torch.autograd.backward((softplus(-of_real) + softplus(of_drawn)).mean())
        judging.step()
        with mixed_precision(device):
            doubt = softplus(-discriminator(drawn[window], asked)).mean()
        loss = doubt + _VARIETY_WEIGHT * _layout_distance(shown, drawn, random)
        drawing.zero_grad()
        torch.autograd.backward(loss, inputs=list(generator.parameters()))
        drawing.step()
    return generator.cpu().eval()


def _layout_distance(real: Tensor, drawn: Tensor, random: np.random.Generator) -> Tensor:
    """Gives the sliced Wasserstein distance between each kind's real and drawn masks, coarsened.

    The discriminator judges texture. Without this, the generator settles on one layout per kind.
    """
    distances = []
    for block_cells in (4, 8, 16, 32, 64):
        layouts = avg_pool2d(torch.cat([real, drawn]), block_cells).flatten(1)
        directions = normalize(normal(random, (layouts.shape[1], _DIRECTIONS), real), dim=0)
        shadows = (layouts @ directions).view(2, -1, _MASKS_PER_KIND, _DIRECTIONS)
        distances.append(shadows.sort(2).values.diff(dim=0).abs().mean())
    return torch.stack(distances).sum()


def generate(
    generator: MaskGenerator, real: Mapping[MaskKind, Masks], count: int, seed: int
) -> tuple[dict[MaskKind, Masks], dict[MaskKind, float]]:
    """Returns `count` masks of each kind, and the share that passed the filter.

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


def passes_filter(masks: Masks, kind: MaskKind, like: Masks) -> NDArray[np.bool_]:
    """A mask passes if it is damaged, of the wanted kind, and as ragged as the real ones."""
    least, most = np.quantile(_raggedness(like), (0.01, 0.99))
    raggedness = _raggedness(masks)
    plausible = are_damaged(masks) & (raggedness >= least) & (raggedness <= most)
    plausible[plausible] = kinds_of(masks[plausible]) == kind
    return np.asarray(plausible)


def _keep_drawing(
    generator: MaskGenerator, kind: MaskKind, like: Masks, count: int, seed: int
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
