"""The U-Net that corrects the interpolation and estimates its error, and how it fills days."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from models import PRIOR_ZOOM, UNIT_MOLECULES_CM2
from models.device import as_tensor, best_device, exact_inference
from models.history import outliers
from models.history.analogues import ANALOGUES, Analogues, EarlierDays
from models.history.features import (
    ANOMALIES,
    CHANNELS,
    HISTORY_DAYS,
    QUALITY_CHANNELS,
    Features,
    Past,
    Weighted,
    compress,
)
from models.interface import Floats, Measurements
from models.windows import damaged_windows

PRIOR_CHANNELS = 4
WIDTHS = (32, 32, 48, 64, 96)
STRIDE_CELLS = 2 ** (len(WIDTHS) - 1)
# Layers at full resolution cost the most, so the last are narrower.
LAST_WIDTH = 16

_PARTS_SINCE_HISTORY_3 = ("has_best", "quality_stem", "measured_head", "analogue")

# This is the network's reach, rounded up to its stride.
_MARGIN_CELLS = 64
# Noise takes a mean of measurements a little under zero, and no further.
_LOWEST_FILL_MOLECULES_CM2 = -1e15
# Ground that was never seen could hold a town, so its sigma grows by this many times itself.
_UNSEEN_WIDENING = 2.5
# On a CPU, larger batches fall out of the cache and run slower.
_BATCH_CELLS = {"cpu": 2**17, "cuda": 2**21}


class Block(nn.Module):
    """This gated residual block normalises each cell alone, so a map never depends on its batch."""

    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.gate = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)
        self.value = nn.Conv2d(width, width, 1)
        self.out = nn.Conv2d(width, width, 1)
        nn.init.zeros_(self.out.weight)

    def forward(self, x: Tensor) -> Tensor:
        normal = _layer_norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        # Training needs the values that these steps would overwrite.
        in_place = not torch.is_grad_enabled()
        gate = functional.silu(self.gate(normal), in_place)
        change: Tensor = self.out(gate.mul_(self.value(x)) if in_place else gate * self.value(x))
        return change.add_(x)


def _layer_norm(x: Tensor) -> Tensor:
    """Over so few channels, two products of matrices are twice as quick as torch's own layer."""
    means = x.new_full((x.shape[-1], 1), 1 / x.shape[-1])
    centred = x @ (torch.eye(len(means), device=x.device) - means)
    return centred * (centred.square() @ means + 1e-5).rsqrt()


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        steps = list(pairwise(WIDTHS))
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv2d(fine, coarse, 2, 2), Block(coarse)) for fine, coarse in steps
        )
        self.up = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in reversed(steps))
        self.refine = nn.ModuleList(Block(width) for width in reversed(WIDTHS[1:-1]))
        self.refine.append(nn.Sequential(nn.Conv2d(WIDTHS[0], LAST_WIDTH, 1), Block(LAST_WIDTH)))

    def forward(self, x: Tensor) -> Tensor:
        skipped = []
        for down in self.down:
            skipped.append(x)
            x = down(x)
        for up, refine in list(zip(self.up, self.refine, strict=True))[:-1]:
            x = refine(_add_doubled(skipped.pop(), up(x)))
        # Narrowing is linear, so it is done before the sum, which then moves half the memory.
        narrow, last = self.refine[-1].children()
        coarse = functional.conv2d(self.up[-1](x), narrow.get_parameter("weight"))
        result: Tensor = last(_add_doubled(narrow(skipped.pop()), coarse))
        return result


def _add_doubled(fine: Tensor, coarse: Tensor) -> Tensor:
    """Adds each coarse cell to its four fine ones, by whole rows since short runs are slow."""
    count, channels, rows, columns = fine.shape
    doubled = torch.cat([coarse.permute(0, 2, 3, 1)] * 2, 3).view(count, rows // 2, 1, -1)
    total = fine.permute(0, 2, 3, 1).reshape(count, rows // 2, 2, -1) + doubled
    return total.view(count, rows, columns, channels).permute(0, 3, 1, 2)


class Corrector(nn.Module):
    """Untrained, it gives the interpolation. Until it is trained with a prior, it ignores one."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(CHANNELS, WIDTHS[0], 1)
        self.prior_stem = nn.Conv2d(PRIOR_CHANNELS, WIDTHS[0], 1, bias=False)
        self.trunk = UNet()
        self.head = nn.Conv2d(LAST_WIDTH, 2 + ANOMALIES, 1)
        self.quality_stem = nn.Conv2d(QUALITY_CHANNELS, WIDTHS[0], 1, bias=False)
        # In measured cells, this adds an offset, a change of sigma and a share of the residual.
        self.measured_head = nn.Conv2d(LAST_WIDTH, 3, 1)
        self.analogues = Analogues()
        self.analogue_stem = nn.Conv2d(2 * ANALOGUES, WIDTHS[0], 1, bias=False)
        self.analogue_head = nn.Conv2d(LAST_WIDTH, ANALOGUES, 1)
        for name, parameter in self.named_parameters():
            if "_stem." in name or "head." in name:
                nn.init.zeros_(parameter)
        self.to(memory_format=torch.channels_last)
        # Weights of `history-1` lack this switch. With it off, they give the maps that they gave.
        self.is_robust = nn.Buffer(torch.tensor(True))
        # Weights of `history-2` lack this one too.
        self.doubts_unseen = nn.Buffer(torch.tensor(True))
        # This is on once the network has learnt the field behind measured cells.
        self.has_best = nn.Buffer(torch.tensor(False))
        self.register_load_state_dict_pre_hook(_migrate)  # type: ignore[no-untyped-call]

    def forward(self, features: Features, reduced_prior: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns the value and its sigma, in the unit of the features, which have analogues."""
        rows, columns = features.spread.shape[1:]
        x = self._stems(features, reduced_prior)
        if rows % STRIDE_CELLS or columns % STRIDE_CELLS:
            x = functional.pad(x, (0, -columns % STRIDE_CELLS, 0, -rows % STRIDE_CELLS))
        # The heads run as one layer, which reads the trunk's output only once.
        heads = self.head, self.analogue_head, self.measured_head
        weight, bias = torch.cat([z.weight for z in heads]), torch.cat([z.bias for z in heads])  # type: ignore[misc]
        x = self.trunk(x)
        out = torch.baddbmm(bias[:, None], weight.flatten(1).expand(len(x), -1, -1), x.flatten(2))
        out = out.view(len(x), -1, *x.shape[2:])[..., :rows, :columns].float()
        out, of_analogues, of_measured = torch.split(out, [z.out_channels for z in heads], 1)
        offset, widening, share = of_measured.unbind(1)
        # Weighting the anomalies lets the output reach higher peaks than any seen in training.
        correction = out[:, 0] + (out[:, 2:] * features.anomalies).sum(1)
        correction = correction + (of_analogues * features.analogues[:, :ANALOGUES]).sum(1)
        correction = correction + offset * features.measured + share * features.residual
        error = ((out[:, 1] + widening * features.measured).clamp(-4, 4) - 0.3).exp()
        return features.interpolated + features.spread * correction, features.spread * error

    def _stems(self, features: Features, reduced_prior: Tensor | None) -> Tensor:
        """As products of matrices, these layers move the channels last at no cost."""
        count, rows, columns = features.spread.shape
        inputs = {self.stem: features.channels, self.analogue_stem: compress(features.analogues)}
        if features.quality.shape[1]:
            inputs[self.quality_stem] = features.quality
        if reduced_prior is not None and (self.training or self.prior_stem.weight.any()):
            inputs[self.prior_stem] = reduced_prior.expand(count, -1, -1, -1)
        channels = torch.cat(list(inputs.values()), 1).flatten(2).mT
        weight = torch.cat([stem.weight for stem in inputs], 1).flatten(1).T.expand(count, -1, -1)
        x = torch.baddbmm(self.stem.bias, channels, weight)  # type: ignore[arg-type]
        return x.view(count, rows, columns, -1).permute(0, 3, 1, 2)


def _migrate(network: Corrector, stored: dict[str, Tensor], prefix: str, *_: object) -> None:
    """What older weights lack keeps its untrained value, with which it has no effect."""
    for switch in ("is_robust", "doubts_unseen"):
        stored.setdefault(prefix + switch, torch.tensor(False))
    if f"{prefix}analogue_stem.weight" not in stored:
        for name, tensor in network.state_dict().items():
            if name.startswith(_PARTS_SINCE_HISTORY_3):
                stored.setdefault(prefix + name, tensor)


def reduce_prior(rgb: Tensor) -> Tensor:
    """Gives each cell's colour and texture, standardised over the picture, and 0 where unknown."""
    colour = functional.avg_pool2d(rgb, PRIOR_ZOOM)
    variance = functional.avg_pool2d(rgb.square(), PRIOR_ZOOM) - colour.square()
    reduced = torch.cat([colour, variance.mean(0, keepdim=True).clamp(min=0).sqrt()])
    reduced = reduced - reduced.nanmean((1, 2), keepdim=True)
    deviation = reduced.square().nanmean((1, 2), keepdim=True).sqrt()
    return (reduced / (deviation + 0.01)).nan_to_num(0.0).clamp(-3, 3)


class HistoryModel:
    def __init__(self, network: Corrector, device: torch.device | None = None) -> None:
        self.device = device or best_device()
        self.network = deepcopy(network).to(self.device).eval()
        self.is_robust = bool(network.is_robust)
        self.has_best = bool(network.has_best)
        self.history_days = HISTORY_DAYS + outliers.COMPARED_DAYS * self.is_robust

    def reduce_prior(self, rgb: Floats) -> Floats:
        return reduce_prior(torch.from_numpy(rgb)).numpy()

    def estimate(self, days: Measurements, reduced_prior: Floats | None) -> tuple[Floats, Floats]:
        results = np.empty((2, *days.no2[self.history_days :].shape), np.float32)
        everywhere = list(damaged_windows(np.ones(days.no2.shape[1:], bool), _MARGIN_CELLS))
        with exact_inference():
            prior = None if reduced_prior is None else as_tensor(reduced_prior, self.device)[None]
            for batch, features in self._features(days):
                for window in everywhere:
                    box = window.with_margin
                    seen = features.within(box), None if prior is None else prior[..., *box]
                    value, sigma = self.network(*seen)
                    if self.network.doubts_unseen:
                        sigma = sigma * (1 + _UNSEEN_WIDENING * seen[0].unseen)
                    core = torch.stack([value, sigma])[..., *window.core_inside]
                    results[:, batch, *window.core] = (core * UNIT_MOLECULES_CM2).cpu().numpy()
        if self.is_robust:
            results[0].clip(min=_LOWEST_FILL_MOLECULES_CM2, out=results[0])
        return results[0], results[1]

    def _features(self, days: Measurements) -> Iterator[tuple[slice, Features]]:
        """Computes features on whole maps, since a cell far from any measurement uses the mean."""
        compared_days = self.history_days - HISTORY_DAYS
        skipped = min(max(days.empty_first_days - compared_days, 0), HISTORY_DAYS)
        maps = as_tensor(days.no2[skipped:], self.device) / UNIT_MOLECULES_CM2
        own = maps[self.history_days - skipped :]
        weights = outliers.weigh(maps, len(own)) if self.is_robust else None
        numbers = torch.arange(len(maps) - compared_days, device=self.device)
        ages = numbers[-len(own) :, None] - numbers
        history = Weighted.of(maps[compared_days:], weights[0] if weights else None)
        past, earlier = Past.of(history, ages), EarlierDays.of(history, ages)
        del history
        stated, quality = days[self.history_days :], None
        if np.isfinite(stated.sigma).any():
            sigma = as_tensor(stated.sigma, self.device) / UNIT_MOLECULES_CM2
            quality = torch.stack([sigma, as_tensor(stated.weight, self.device)], 1)
        size = max(_BATCH_CELLS[self.device.type] // own[0].numel(), 1)
        for batch in (slice(start, start + size) for start in range(0, len(own), size)):
            trust = weights[1][batch] if weights else None
            known = None if quality is None else quality[batch]
            features = Features.of(own[batch], past[batch], trust, known)
            last = len(numbers) - len(own) + batch.stop
            used = slice(max(last - size - HISTORY_DAYS, 0), last)
            yield batch, self.network.analogues(features, earlier.within(batch, used))
