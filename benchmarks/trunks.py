"""Rivals of the history model's U-Net."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.history.network import LAST_WIDTH, WIDTHS, Block, UNet
from models.paper import model as paper


@dataclass(frozen=True)
class Ablation:
    """Says which parts of ScasNet are present. By default, all are."""

    cascade: bool = True
    refinement: bool = True
    correction: bool = True


def resized(coarse: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(coarse, like.shape[-2:], mode="bilinear")


def convolution(inputs: int, outputs: int, size: int, rate: int = 1) -> nn.Sequential:
    """Batch normalisation and a ReLU follow it."""
    return nn.Sequential(*paper.layer(inputs, size, 1, outputs, rate))


class ScasDecoder(nn.Module):
    """After Liu et al.: contexts fused widest first, then refined from coarse to fine.

    It takes an encoder's layers from the shallowest to the last, whose widths are `inputs`, and
    works on each at the matching one of `widths`. A residual correction follows every fusion.
    """

    def __init__(
        self, inputs: Sequence[int], widths: Sequence[int], rates: Sequence[int], parts: Ablation
    ) -> None:
        super().__init__()
        self.parts, width = parts, widths[-1]
        self.reduce = convolution(inputs[-1], width, 1)
        self.contexts = nn.ModuleList(
            convolution(width, width, 3, rate) for rate in sorted(rates, reverse=True)
        )
        correction = Block if parts.correction else nn.Identity
        fused_widths = [width] * (len(rates) - 1) if parts.cascade else [width * len(rates)]
        self.fusions = nn.ModuleList(
            nn.Sequential(convolution(each, width, 1), correction(width)) for each in fused_widths
        )
        levels = range(len(inputs) - 2, -1, -1) if parts.refinement else ()
        self.shallow = nn.ModuleList(convolution(inputs[x], widths[x], 3) for x in levels)
        self.deep = nn.ModuleList(convolution(widths[x + 1], widths[x], 3) for x in levels)
        self.corrections = nn.ModuleList(correction(widths[x]) for x in levels)
        self.width = widths[0] if parts.refinement else width

    def forward(self, layers: Sequence[Tensor]) -> Tensor:
        last = self.reduce(layers[-1])
        fused, *narrower = (context(last) for context in self.contexts)
        if self.parts.cascade:
            for fuse, context in zip(self.fusions, narrower, strict=True):
                fused = fuse(fused + context)
        else:
            fused = self.fusions[0](torch.cat([fused, *narrower], 1))
        steps = zip(self.shallow, self.deep, self.corrections, reversed(layers[:-1]), strict=False)
        for shallow, deep, correct, layer in steps:
            fused = correct(shallow(layer) + resized(deep(fused), layer))
        return fused


class ScasNet(nn.Module):
    """Puts ScasNet's decoder on the U-Net's encoder, down to 1/8."""

    def __init__(self) -> None:
        super().__init__()
        self.down = UNet().down[:3]
        # A training tile is 8 cells wide at 1/8. A wider rate would learn from padding alone.
        self.decoder = ScasDecoder(WIDTHS[:4], (LAST_WIDTH, *WIDTHS[1:4]), (4, 3, 2, 1), Ablation())

    def forward(self, x: Tensor) -> Tensor:
        layers = [x]
        for down in self.down:
            layers.append(down(layers[-1]))
        return self.decoder(layers)


class SelfAttention(nn.Module):
    """Over the whole map. Each head fades with distance at a rate of its own."""

    def __init__(self, width: int, heads: int = 4) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.project, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        nn.init.zeros_(self.out.weight)

    def forward(self, x: Tensor) -> Tensor:
        count, _, rows, columns = x.shape
        tokens = x.permute(0, 2, 3, 1).flatten(1, 2)
        parts = self.project(self.norm(tokens)).view(count, rows * columns, 3, self.heads, -1)
        places = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).float()
        fading = -torch.cdist(places, places) / 2.0 ** torch.arange(self.heads)[:, None, None]
        mixed = functional.scaled_dot_product_attention(
            *parts.permute(2, 0, 3, 1, 4), fading.to(parts)
        )
        tokens = tokens + self.out(mixed.transpose(1, 2).flatten(2))
        return tokens.unflatten(1, (rows, columns)).permute(0, 3, 1, 2)


def with_attention() -> UNet:
    """The U-Net, with attention at its two coarsest levels."""
    trunk = UNet()
    for level in (-2, -1):
        trunk.down[level].append(SelfAttention(WIDTHS[level]))
    return trunk
