"""The paper's layers, and a small head beside them that predicts their error."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

STRIDE_CELLS = 4
# How far an input cell can influence the output, rounded up to the stride.
COMPLETOR_REACH_CELLS = 48
REDUCER_REACH_CELLS = 4
# The reducer ends in a ReLU, so a negative value can only mean that there is no picture.
NO_PRIOR = -1.0


def layer(
    inputs: int, kernel: int, stride: int, outputs: int, dilation: int = 1
) -> list[nn.Module]:
    padding = dilation * (kernel // 2)
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def transposed(inputs: int, outputs: int) -> list[nn.Module]:
    convolution = nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


class Completor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            *layer(3, 5, 1, 16),
            *layer(16, 3, 2, 32),
            *layer(32, 3, 1, 64),
            *layer(64, 3, 2, 64),
            *layer(64, 3, 1, 64, dilation=2),
            *layer(64, 3, 1, 64, dilation=3),
            *layer(64, 3, 1, 64),
        )
        self.decoder = nn.Sequential(
            *transposed(64, 32),
            *layer(32, 3, 1, 32),
            *transposed(32, 16),
            *layer(16, 3, 1, 8),
            # Linear, because real columns can be negative.
            nn.Conv2d(8, 1, 3, padding=1),
        )
        self.error_head = nn.Sequential(*layer(65, 3, 1, 32), nn.Conv2d(32, 1, 1))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Map (damaged map, gap mask, reduced prior) to the value and the log of its sigma."""
        features = self.encoder(inputs.contiguous(memory_format=torch.channels_last))
        value = self.decoder(features)
        # Detached, so that the paper's layers learn from the paper's loss alone.
        parts = features, functional.avg_pool2d(value, STRIDE_CELLS)
        clues = torch.cat([x.permute(0, 2, 3, 1) for x in parts], 3).permute(0, 3, 1, 2).detach()
        log_sigma = functional.interpolate(
            self.error_head(clues).float(), scale_factor=STRIDE_CELLS, mode="bilinear"
        )
        return value.float(), log_sigma


class PaperNetworks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.reducer = nn.Sequential(
            *layer(3, 5, 1, 16),
            *layer(16, 3, 2, 32),
            *layer(32, 3, 1, 64),
            *layer(64, 3, 2, 32),
            *layer(32, 3, 1, 1),
        )
        self.completor = Completor()

    def reduce(self, rgb: Tensor) -> Tensor:
        known = rgb.nan_to_num(0.0).contiguous(memory_format=torch.channels_last)
        unknown = functional.max_pool2d(rgb[:, :1].isnan().float(), STRIDE_CELLS) > 0
        reduced: Tensor = self.reducer(known).float()
        return reduced.masked_fill(unknown, NO_PRIOR)

    def fold_batch_norms(self) -> None:
        """Merge each batch norm into its convolution. The networks can then only predict."""
        self.eval()
        for chain in [each for each in self.modules() if isinstance(each, nn.Sequential)]:
            for index, (convolution, norm) in enumerate(pairwise(list(chain))):
                if isinstance(convolution, nn.Conv2d | nn.ConvTranspose2d) and isinstance(
                    norm, nn.BatchNorm2d
                ):
                    chain[index] = fuse_conv_bn_eval(convolution, norm, convolution.transposed)
                    chain[index + 1] = nn.Identity()
