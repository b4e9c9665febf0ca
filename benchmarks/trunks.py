"""Rivals of the history model's U-Net, of about its cost."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.history.network import WIDTHS, Block, UNet


class ScasNet(nn.Module):
    """After Liu et al.: context at 1/8 fused widest first, then refined from coarse to fine.

    Its dilations are a third of the published ones, as a tile is smaller than an aerial image.
    Every fusion is followed by a residual correction.
    """

    def __init__(self) -> None:
        super().__init__()
        steps, width = list(pairwise(WIDTHS[:4])), WIDTHS[3]
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv2d(fine, coarse, 2, 2), Block(coarse)) for fine, coarse in steps
        )
        self.contexts = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=rate, dilation=rate) for rate in (8, 6, 4, 2)
        )
        self.corrections = nn.ModuleList(Block(width) for _ in self.contexts[1:])
        self.up = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in reversed(steps))
        self.refine = UNet().refine[1:]

    def forward(self, x: Tensor) -> Tensor:
        skipped = []
        for down in self.down:
            skipped.append(x)
            x = down(x)
        fused = self.contexts[0](x)
        for context, correct in zip(self.contexts[1:], self.corrections, strict=True):
            fused = correct(fused + context(x))
        for up, refine in zip(self.up, self.refine, strict=True):
            larger = functional.interpolate(up(fused), scale_factor=2.0, mode="bilinear")
            fused = refine(skipped.pop() + larger)
        return fused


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
