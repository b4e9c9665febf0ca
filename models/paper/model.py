"""The paper's layers, with a small head that predicts their error, and how they fill days."""

from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from models import PRIOR_ZOOM, UNIT_MOLECULES_CM2
from models.device import OnDevice, as_tensor
from models.interface import Floats, Stream, WithoutMemory
from models.windows import damaged_windows

STRIDE_CELLS = 4
# An input cell can influence the output this far away, rounded up to the stride.
COMPLETOR_REACH_CELLS = 48
REDUCER_REACH_CELLS = 4
# The reducer ends in a ReLU, so a negative value can only mean that there is no picture.
NO_PRIOR = -1.0

_FINEST_BLOCK_CELLS = 16
# A block that is measured on this share of its cells counts as much as the wider mean around it.
_PULL = 0.02
# A few cells cannot give a day's spread, so sparse days fall back on a typical one.
_TYPICAL_SPREAD_PER_LEVEL = 0.5
_LEAST_TYPICAL_SPREAD = 0.3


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
        # The error head's input is detached, so that the paper's layers learn from its loss alone.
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


@dataclass(frozen=True)
class Scaled:
    """All are (days, 1, rows, columns). `level` and `spread` are in 1e15 molecules/cm2."""

    anomaly: Tensor
    gaps: Tensor
    level: Tensor
    spread: Tensor

    def network_input(self, reduced_prior: Tensor) -> Tensor:
        return torch.cat([self.anomaly, self.gaps, reduced_prior.expand_as(self.gaps)], 1)

    def restore(self, value: Tensor, log_sigma: Tensor) -> tuple[Tensor, Tensor]:
        return self.level + self.spread * value, self.spread * log_sigma.exp()


def scale(no2: Tensor) -> Scaled:
    measured = no2.isfinite().float()
    values = no2.nan_to_num(0.0)
    mean = values.sum((2, 3), keepdim=True) / measured.sum((2, 3), keepdim=True).clamp(min=1)
    level = _smooth_mean(values, measured, mean)
    deviation = (values - level) * measured
    typical = (_TYPICAL_SPREAD_PER_LEVEL * mean).clamp(min=_LEAST_TYPICAL_SPREAD)
    spread = _smooth_mean(deviation.abs(), measured, typical)
    return Scaled(deviation / spread, 1 - measured, level, spread)


def _smooth_mean(values: Tensor, measured: Tensor, fallback: Tensor) -> Tensor:
    """Gives local means of the measured cells, over ever wider areas where few are measured."""
    pyramid = [_pool(torch.cat([values, measured], 1), _FINEST_BLOCK_CELLS)]
    while max(pyramid[-1].shape[2:]) > 1:
        pyramid.append(_pool(pyramid[-1], 2))
    mean = fallback
    for blocks in reversed(pyramid):
        total, share = _blur(blocks).chunk(2, 1)
        mean = (total + _PULL * _enlarge(mean, 2, blocks)) / (share + _PULL)
    return _enlarge(mean, _FINEST_BLOCK_CELLS, values)


def _pool(maps: Tensor, size: int) -> Tensor:
    rows, columns = maps.shape[2:]
    return functional.avg_pool2d(functional.pad(maps, (0, -columns % size, 0, -rows % size)), size)


def _blur(maps: Tensor) -> Tensor:
    padded = functional.pad(maps, (1, 1, 1, 1), mode="replicate")
    return functional.avg_pool2d(functional.avg_pool2d(padded, 2, 1), 2, 1)


def _enlarge(maps: Tensor, factor: int, like: Tensor) -> Tensor:
    larger: Tensor = functional.interpolate(maps, scale_factor=factor, mode="bilinear")
    return larger[..., : like.shape[2], : like.shape[3]]


class PaperModel:
    """It scales each day by means of the whole map, so it cannot be given a tile."""

    history_days = 0
    has_best = False
    margin_cells = None

    def __init__(self, networks: PaperNetworks, device: torch.device | None = None) -> None:
        folded = deepcopy(networks)
        folded.fold_batch_norms()
        self._networks = OnDevice(folded.to(memory_format=torch.channels_last), device)

    def reduce_prior(self, rgb: Floats) -> Floats:
        return self._networks.run(partial(_reduce, rgb))

    def start(self, shape: tuple[int, ...], _: int, reduced_prior: Floats | None, /) -> Stream:
        prior = np.full(shape, NO_PRIOR, np.float32) if reduced_prior is None else reduced_prior

        def fill(no2: Floats) -> tuple[Floats, Floats]:
            value, sigma = self._networks.run(partial(_estimate, no2, prior))
            return value, sigma

        return WithoutMemory(fill)


def _reduce(rgb: Floats, networks: PaperNetworks, device: torch.device) -> Tensor:
    reduced = torch.empty([size // PRIOR_ZOOM for size in rgb.shape[1:]])
    for window in damaged_windows(np.ones(reduced.shape, bool), REDUCER_REACH_CELLS):
        box = (slice(x.start * PRIOR_ZOOM, x.stop * PRIOR_ZOOM) for x in window.with_margin)
        part = networks.reduce(as_tensor(rgb[None, :, *box], device))
        reduced[window.core] = part[0, 0][window.core_inside].cpu()
    return reduced


def _estimate(no2: Floats, prior: Floats, networks: PaperNetworks, device: torch.device) -> Tensor:
    rows, columns = no2.shape
    scaled = scale(as_tensor(no2[None, None], device) / UNIT_MOLECULES_CM2)
    inputs = scaled.network_input(as_tensor(prior, device))
    inputs = functional.pad(inputs, (0, -columns % STRIDE_CELLS, 0, -rows % STRIDE_CELLS))
    outputs = inputs.new_zeros(1, 2, *inputs.shape[2:])
    for window in damaged_windows((inputs[0, 1] > 0).cpu().numpy(), COMPLETOR_REACH_CELLS):
        result = torch.cat(networks.completor(inputs[..., *window.with_margin]), 1)
        outputs[..., *window.core] = result[..., *window.core_inside]
    restored = scaled.restore(*outputs[..., :rows, :columns].chunk(2, 1))
    return torch.cat(restored)[:, 0] * UNIT_MOLECULES_CM2
