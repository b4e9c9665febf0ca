"""The U-Net that corrects the interpolation and estimates its error."""

from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.history.analogues import ANALOGUES, Analogues
from models.history.features import ANOMALIES, CHANNELS, QUALITY_CHANNELS, Features, compress
from models.history.model import PRIOR_CHANNELS

WIDTHS = (32, 32, 48, 64, 96)
STRIDE_CELLS = 2 ** (len(WIDTHS) - 1)
# Layers at full resolution cost the most, so the last are narrower.
LAST_WIDTH = 16

_PARTS_SINCE_HISTORY_3 = ("has_best", "quality_stem", "measured_head", "analogue")


class Block(nn.Module):
    """This gated residual block normalises each cell alone, so a map never depends on its tile."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Conv2d(width, width, 3, padding=1)
        self.value = nn.Conv2d(width, width, 1)
        self.out = nn.Conv2d(width, width, 1)
        nn.init.zeros_(self.out.weight)

    def forward(self, x: Tensor) -> Tensor:
        normal = functional.layer_norm(x.permute(0, 2, 3, 1), (self.gate.in_channels,))
        gate = functional.silu(self.gate(normal.permute(0, 3, 1, 2)))
        change: Tensor = self.out(gate * self.value(x))
        return change + x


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
            x = refine(skipped.pop() + _doubled(up(x)))
        # Narrowing is linear, so it is done before the sum, which then moves half the memory.
        narrow, last = self.refine[-1].children()
        coarse = functional.conv2d(self.up[-1](x), cast("Tensor", narrow.weight))
        result: Tensor = last(narrow(skipped.pop()) + _doubled(coarse))
        return result


def _doubled(coarse: Tensor) -> Tensor:
    fine: Tensor = functional.interpolate(coarse, scale_factor=2)
    return fine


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
        # Weights of `history-3` lack this one. They use means of the whole map, and so no tiles.
        self.is_local = nn.Buffer(torch.tensor(True))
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
        out = functional.conv2d(self.trunk(x), weight, bias)[..., :rows, :columns].float()
        out, of_analogues, of_measured = torch.split(out, [z.out_channels for z in heads], 1)
        offset, widening, share = of_measured.unbind(1)
        # Weighting the anomalies lets the output reach higher peaks than any seen in training.
        correction = out[:, 0] + (out[:, 2:] * features.anomalies).sum(1)
        correction = correction + (of_analogues * features.analogues[:, :ANALOGUES]).sum(1)
        correction = correction + offset * features.measured + share * features.residual
        error = ((out[:, 1] + widening * features.measured).clamp(-4, 4) - 0.3).exp()
        return features.interpolated + features.spread * correction, features.spread * error

    def _stems(self, features: Features, reduced_prior: Tensor | None) -> Tensor:
        inputs = {self.stem: features.channels, self.analogue_stem: compress(features.analogues)}
        if features.quality.shape[1]:
            inputs[self.quality_stem] = features.quality
        if reduced_prior is not None:
            inputs[self.prior_stem] = reduced_prior.expand(len(features.spread), -1, -1, -1)
        weight = torch.cat([stem.weight for stem in inputs], 1)
        # Quick convolutions need a multiple of eight channels, so some go in again, unweighted.
        spare = -weight.shape[1] % 8
        channels = torch.cat([*inputs.values(), features.channels[:, :spare]], 1)
        x = functional.conv2d(
            channels, functional.pad(weight, (0, 0, 0, 0, 0, spare)), self.stem.bias
        )
        return x.contiguous(memory_format=torch.channels_last)


def _migrate(network: Corrector, stored: dict[str, Tensor], prefix: str, *_: object) -> None:
    """What older weights lack keeps its untrained value, with which it has no effect."""
    for switch in ("is_robust", "doubts_unseen", "is_local"):
        stored.setdefault(prefix + switch, torch.tensor(False))
    if f"{prefix}analogue_stem.weight" not in stored:
        for name, tensor in network.state_dict().items():
            if name.startswith(_PARTS_SINCE_HISTORY_3):
                stored.setdefault(prefix + name, tensor)
