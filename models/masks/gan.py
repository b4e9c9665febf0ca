"""Trains the mask generator on real gaps."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize, softplus

from models.device import best_device, mixed_precision
from models.masks.kinds import Kind, Masks
from models.masks.networks import MaskDiscriminator, MaskGenerator, normal
from models.training.checkpoint import Checkpoint

STAGE = "Mask generator"

_MASKS_PER_KIND = 16
_LEARNING_RATE = 2e-3
_VARIETY_WEIGHT = 3
_DIRECTIONS = 64
_STRIDE_CELLS = 8


def train_generator(
    real: Mapping[Kind, Masks], steps: int, seed: int, checkpoint: Checkpoint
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
    for step in checkpoint.steps(STAGE, steps, (generator, discriminator, drawing, judging)):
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
    """The sliced Wasserstein distance between each kind's real and drawn masks, seen coarsely.

    The discriminator judges texture. Without this, the generator settles on one layout per kind.
    """
    distances = []
    for block_cells in (4, 8, 16, 32, 64):
        layouts = avg_pool2d(torch.cat([real, drawn]), block_cells).flatten(1)
        directions = normalize(normal(random, (layouts.shape[1], _DIRECTIONS), real), dim=0)
        shadows = (layouts @ directions).view(2, -1, _MASKS_PER_KIND, _DIRECTIONS)
        distances.append(shadows.sort(2).values.diff(dim=0).abs().mean())
    return torch.stack(distances).sum()
