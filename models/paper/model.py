"""The paper's layers, with a small head that predicts their error, and how they fill days."""

from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from models import PRIOR_ZOOM, UNIT_MOLECULES_CM2
from models.device import as_tensor, best_device, exact_inference
from models.interface import Floats, Measurements
from models.windows import Window, damaged_windows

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

# On a CPU, larger batches fall out of the cache and run slower.
_BATCH_CELLS = {"cpu": 2**18, "cuda": 2**21}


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
    history_days = 0
    has_best = False

    def __init__(self, networks: PaperNetworks, device: torch.device | None = None) -> None:
        self.device = device or best_device()
        self.networks = deepcopy(networks)
        self.networks.fold_batch_norms()
        self.networks.to(self.device).to(memory_format=torch.channels_last)

    def reduce_prior(self, rgb: Floats) -> Floats:
        reduced = np.empty((rgb.shape[1] // PRIOR_ZOOM, rgb.shape[2] // PRIOR_ZOOM), np.float32)
        for window in damaged_windows(np.ones(reduced.shape, bool), REDUCER_REACH_CELLS):
            rows, columns = (
                slice(cells.start * PRIOR_ZOOM, cells.stop * PRIOR_ZOOM)
                for cells in window.with_margin
            )
            with exact_inference():
                part = self.networks.reduce(as_tensor(rgb[None, :, rows, columns], self.device))
            reduced[window.core] = part[0, 0][window.core_inside].cpu().numpy()
        return reduced

    def estimate(self, days: Measurements, reduced_prior: Floats | None) -> tuple[Floats, Floats]:
        rows, columns = days.no2.shape[1:]
        padding = (0, -columns % STRIDE_CELLS, 0, -rows % STRIDE_CELLS)
        if reduced_prior is None:
            reduced_prior = np.full((rows, columns), NO_PRIOR, np.float32)
        with exact_inference():
            scaled = scale(as_tensor(days.no2[:, None], self.device) / UNIT_MOLECULES_CM2)
            inputs = scaled.network_input(as_tensor(reduced_prior, self.device))
            outputs = self._run_where_damaged(functional.pad(inputs, padding))
            value, sigma = (
                (each[:, 0] * UNIT_MOLECULES_CM2).cpu().numpy()
                for each in scaled.restore(*outputs[..., :rows, :columns].chunk(2, 1))
            )
        return value, sigma

    def _run_where_damaged(self, inputs: Tensor) -> Tensor:
        outputs = inputs.new_zeros(len(inputs), 2, *inputs.shape[2:])
        for batch in self._batches(inputs[:, 1] > 0):
            crops = torch.stack([inputs[day, :, *window.with_margin] for day, window in batch])
            results = torch.cat(self.networks.completor(crops), 1)
            for (day, window), result in zip(batch, results, strict=True):
                outputs[day, :, *window.core] = result[:, *window.core_inside]
        return outputs

    def _batches(self, gaps: Tensor) -> Iterator[list[tuple[int, Window]]]:
        by_shape = defaultdict(list)
        for day, day_gaps in enumerate(gaps.cpu().numpy()):
            if not day_gaps.all():
                for window in damaged_windows(day_gaps, COMPLETOR_REACH_CELLS):
                    by_shape[window.shape].append((day, window))
        for (rows, columns), windows in by_shape.items():
            size = max(_BATCH_CELLS[self.device.type] // (rows * columns), 1)
            yield from (windows[start : start + size] for start in range(0, len(windows), size))
