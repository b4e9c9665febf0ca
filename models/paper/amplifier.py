"""Makes more pictures of scarce classes with a GAN, after Kim, Lee and Jung (IJECE 11(3), 2021).

Pictures are (count, channels, 64, 64), from 0 to 1. Classes are numbered from 0.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise, starmap
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import avg_pool2d, cross_entropy, normalize, softplus

from models.device import best_device, mixed_precision
from models.interface import Floats
from models.training.checkpoint import Checkpoint

_NOISE_SIZE = 64
_WIDTHS = (128, 64, 32, 16)
_FRAYING = 0.1
_SHARPNESS = 2

_SHOWN_PER_CLASS = 8
_LEARNING_RATE = 2e-3
_VARIETY_WEIGHT = 3
_CLASS_WEIGHT = 0.5
_DIRECTIONS = 64
_STRIDE_CELLS = 8

_BATCH = 256
_MOST_DRAWN_PER_CLASS = 60_000


def normal(random: np.random.Generator, shape: tuple[int, ...], beside: Tensor) -> Tensor:
    return torch.from_numpy(random.standard_normal(shape, np.float32)).to(beside.device)


class _Doubling(nn.Conv2d):
    """Doubles the size and convolves, in one pass. A free transposed kernel prints a lattice."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3)

    def forward(self, features: Tensor) -> Tensor:
        kernel = avg_pool2d(self.weight.transpose(0, 1), 2, 1, 1, divisor_override=1)
        # Padded with zeros, the picture would have a frame.
        padded = functional.pad(features, (1, 1, 1, 1), "replicate")
        return functional.conv_transpose2d(padded, kernel, self.bias, 2, 3)


def _enlarging(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(_Doubling(inputs, outputs), nn.BatchNorm2d(outputs))


def _shrinking(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.LeakyReLU(0.2, inplace=True)]


class Generator(nn.Module):
    """Each class has its own dense layer. Fresh noise after each convolution frays the edges."""

    def __init__(self, classes: int, channels: int) -> None:
        super().__init__()
        self.classes = classes
        self.dense = nn.Linear((1 + _NOISE_SIZE) * classes, 4 * 4 * _WIDTHS[0], bias=False)
        self.hidden = nn.ModuleList(starmap(_enlarging, pairwise(_WIDTHS)))
        self.fraying = nn.ParameterList(torch.full((x, 1, 1), _FRAYING) for x in _WIDTHS[1:])
        self.last = _Doubling(_WIDTHS[-1], channels)

    def forward(self, labels: Tensor, random: np.random.Generator) -> Tensor:
        noise = functional.pad(normal(random, (len(labels), _NOISE_SIZE), labels), (1, 0), value=3)
        told = functional.one_hot(labels, self.classes)[:, :, None] * noise[:, None]
        features = self.dense(told.flatten(1)).view(len(labels), 4, 4, -1).permute(0, 3, 1, 2)
        for layer, fraying in zip(self.hidden, self.fraying, strict=True):
            features = layer(features.relu())
            noise = normal(random, (len(labels), 1, *features.shape[2:]), labels)
            features = features.addcmul(fraying, noise)
        pictures: Tensor = (_SHARPNESS * self.last(features.relu()).float()).sigmoid()
        return pictures


class Discriminator(nn.Module):
    def __init__(self, classes: int, channels: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            *_shrinking(channels, 32), *_shrinking(32, 64), *_shrinking(64, 64)
        )
        self.dense = nn.Linear(2 * 64, 2 * classes)

    def forward(self, pictures: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Gives the logit that each picture is a real one of its label, and each class's logit."""
        features = self.convolutions(2 * pictures - 1)
        pooled = torch.cat([features.mean((2, 3)), features.amax((2, 3))], 1)
        realness, classes = self.dense(pooled).float().chunk(2, 1)
        return realness.gather(1, labels[:, None])[:, 0], classes


def train_gan(
    real: Sequence[NDArray[Any]], steps: int, seed: int, checkpoint: Checkpoint, stage: str
) -> tuple[Generator, Discriminator]:
    """`real` holds each class's pictures. Each class is shown equally often, however rare it is."""
    device, sizes = best_device(), (len(real), real[0].shape[1])
    asked = torch.arange(len(real), device=device).repeat_interleave(_SHOWN_PER_CLASS)
    torch.manual_seed(seed)
    generator, discriminator = Generator(*sizes), Discriminator(*sizes)
    for network in (generator, discriminator):
        network.to(device).to(memory_format=torch.channels_last)
    drawing, judging = (
        torch.optim.Adam(each.parameters(), betas=(0.5, 0.99), fused=True)
        for each in (generator, discriminator)
    )
    for step in checkpoint.steps(stage, steps, (generator, discriminator, drawing, judging)):
        for optimiser in (drawing, judging):
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
        random = np.random.default_rng([seed, step])
        chosen = np.concatenate([random.choice(each, _SHOWN_PER_CLASS) for each in real])
        shown = torch.from_numpy(chosen).to(device, torch.float, memory_format=torch.channels_last)
        with mixed_precision(device):
            drawn = generator(asked, random)
            # From a fixed corner, the discriminator's strides would print a lattice. Cropping
            # would leave the edges unjudged, so the pictures are rolled.
            shift = (random.integers(_STRIDE_CELLS, size=2) - _STRIDE_CELLS // 2).tolist()
            moved = drawn.roll(shift, (2, 3))
            of_real, classes = discriminator(shown.roll(shift, (2, 3)), asked)
            of_drawn, _ = discriminator(moved.detach(), asked)
        loss = (softplus(-of_real) + softplus(of_drawn)).mean()
        judging.zero_grad()
        torch.autograd.backward(loss + _CLASS_WEIGHT * cross_entropy(classes, asked))
        judging.step()
        with mixed_precision(device):
            of_drawn, classes = discriminator(moved, asked)
        loss = softplus(-of_drawn).mean() + _CLASS_WEIGHT * cross_entropy(classes, asked)
        loss = loss + _VARIETY_WEIGHT * _layout_distance(shown, drawn, random)
        drawing.zero_grad()
        torch.autograd.backward(loss, inputs=list(generator.parameters()))
        drawing.step()
    return generator.cpu().eval(), discriminator.cpu().eval()


def _layout_distance(real: Tensor, drawn: Tensor, random: np.random.Generator) -> Tensor:
    """Gives the sliced Wasserstein distance of each class's real and drawn pictures, coarsened.

    The discriminator judges texture. Without this, the generator settles on one layout per class.
    """
    distances, blocks = [], avg_pool2d(torch.cat([real, drawn]), 2)
    while blocks.shape[-1] > 1:
        blocks = avg_pool2d(blocks, 2)
        layouts = blocks.flatten(1)
        directions = normalize(normal(random, (layouts.shape[1], _DIRECTIONS), real), dim=0)
        shadows = (layouts @ directions).view(2, -1, _SHOWN_PER_CLASS, _DIRECTIONS)
        distances.append(shadows.sort(2).values.diff(dim=0).abs().mean())
    return torch.stack(distances).sum()


def draw_until[Kept: np.generic](
    count: int, generator: Generator, label: int, keep: Callable[[Floats], NDArray[Kept]], seed: int
) -> tuple[list[NDArray[Kept]], int]:
    """Draws until the filter `keep` has given `count` different pictures, or too many have failed.

    Returns all that were kept, and the number drawn.
    """
    random = np.random.default_rng([seed, label])
    different: dict[bytes, NDArray[Kept]] = {}
    drawn = 0
    while len(different) < count and drawn < _MOST_DRAWN_PER_CLASS:
        with torch.inference_mode():
            kept = keep(generator(torch.full((_BATCH,), label), random).numpy())
        different |= {picture.tobytes(): picture for picture in kept}
        drawn += _BATCH
    return list(different.values()), drawn
