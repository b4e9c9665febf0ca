"""LocalGlobal: the networks of Iizuka, Simo-Serra and Ishikawa (2017), at half their width.

Their tiles are 256 pixels wide and ours 64. It takes the place of the paper's networks in the same
training loop, and has no prior and no error estimate.
"""

import torch
from torch import Tensor, nn

from models.paper.model import PaperNetworks, layer, transposed

WIDTH = 32


class Completor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        wide = 4 * WIDTH
        self.layers = nn.Sequential(
            *layer(2, 5, 1, WIDTH),
            *layer(WIDTH, 3, 2, 2 * WIDTH),
            *layer(2 * WIDTH, 3, 1, 2 * WIDTH),
            *layer(2 * WIDTH, 3, 2, wide),
            *(
                x
                for dilation in (1, 1, 2, 4, 8, 16, 1, 1)
                for x in layer(wide, 3, 1, wide, dilation)
            ),
            *transposed(wide, 2 * WIDTH),
            *layer(2 * WIDTH, 3, 1, 2 * WIDTH),
            *transposed(2 * WIDTH, WIDTH),
            *layer(WIDTH, 3, 1, WIDTH // 2),
            nn.Conv2d(WIDTH // 2, 1, 3, padding=1),
        )

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        value = self.layers(inputs[:, :2].contiguous(memory_format=torch.channels_last)).float()
        return value, torch.zeros_like(value)


class LocalGlobal(PaperNetworks):
    def __init__(self) -> None:
        super().__init__()
        self.completor = Completor()


class ContextDiscriminators(nn.Module):
    """One judges the whole tile, and one its middle, since real gaps lie all over a tile."""

    def __init__(self) -> None:
        super().__init__()
        self.whole, self.middle = _context(5), _context(4)
        self.verdict = nn.Linear(2 * 16 * WIDTH, 1)

    def forward(self, tiles: Tensor) -> Tensor:
        no2 = tiles[:, :1]
        return self.verdict(torch.cat([self.whole(no2), self.middle(no2[..., 16:48, 16:48])], 1))


def _context(depth: int) -> nn.Module:
    widths = [1, *(WIDTH * min(2**level, 8) for level in range(depth))]
    return nn.Sequential(
        *(x for level in range(depth) for x in layer(widths[level], 5, 2, widths[level + 1])),
        nn.Flatten(),
        nn.Linear(4 * widths[-1], 16 * WIDTH),
        nn.ReLU(),
    )
