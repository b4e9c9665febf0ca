"""A DCGAN that is told which kind of gap to draw, after Kim, Lee and Jung (2021)."""

from itertools import pairwise, starmap

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from models.masks.kinds import Kind

_NOISE_SIZE = 64
_WIDTHS = (128, 64, 32, 16)
_FRAYING = 0.5
_SHARPNESS = 4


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
        self.dense = nn.Linear((1 + _NOISE_SIZE) * len(Kind), 4 * 4 * _WIDTHS[0], bias=False)
        self.hidden = nn.ModuleList(starmap(_enlarging, pairwise(_WIDTHS)))
        self.last = nn.ConvTranspose2d(_WIDTHS[-1], 1, 4, 2, 1)

    def forward(self, kinds: Tensor, random: np.random.Generator) -> Tensor:
        """Each cell's chance of being missing."""
        noise = functional.pad(normal(random, (len(kinds), _NOISE_SIZE), kinds), (1, 0), value=3)
        told = functional.one_hot(kinds, len(Kind))[:, :, None] * noise[:, None]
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
        self.dense = nn.Linear(2 * 64, len(Kind))

    def forward(self, masks: Tensor, kinds: Tensor) -> Tensor:
        """The logit of each mask's being a real one of its kind, wherever its gaps lie."""
        features = self.convolutions(2 * masks - 1)
        pooled = torch.cat([features.mean((2, 3)), features.amax((2, 3))], 1)
        logits: Tensor = self.dense(pooled).float()
        return logits.gather(1, kinds[:, None])[:, 0]
